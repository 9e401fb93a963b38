/* What commands print. No one's text can forge a line or steer a terminal through these. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/* Replaces control characters, other than line feeds if they are to be kept. */
char *make_printable(char *text, bool keep_lines);
/* A line on standard output. Line feeds in it are kept. */
PRINTF(1, 2) void say(const char *format, ...);
/* The message and its hint, on lines of their own, on standard error. */
void print_error(const struct error *err);
void print_json(const json_t *json, bool on_one_line);

const char *show_duration(int64_t seconds, struct arena *arena);
/* Whether standard output is a terminal that can be drawn on. */
bool output_is_live(void);
/* From a job's phase, counts of rows and `elapsed_ms`; on a terminal with a bar, and cut to its width. */
const char *show_progress(const json_t *job, struct arena *arena);
