/* One line on standard error for each event. */
#pragma once

#include <syslog.h>

#include "base/error.h"

/* Control characters become spaces, so that no one's text can forge a line or steer a terminal. */
PRINTF(2, 3) void log_event(int priority, const char *format, ...);
void log_error(int priority, const struct error *err);

/* For commands: the message and its hint, on lines of their own. */
void print_error(const struct error *err);
/* Replaces control characters, other than line feeds if they are to be kept. */
char *make_printable(char *text, bool keep_lines);
