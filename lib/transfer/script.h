/* The payload of a `sql` job: statements that run as one transaction. */
#pragma once

#include "transfer/payload.h"

struct step {
    const char *sql;
    struct given_params params;
    int64_t expect_rows; /* -1 for any number */
    const char *abandon_reason;
};

struct script {
    const char *connection;
    struct step *steps;
    size_t count;
};

bool script_parse(const char *text, struct arena *arena, struct script *script, struct error *err);
/* Reads a list of steps, each an object or just its SQL. */
bool script_parse_steps(const json_t *list, const char *name, struct arena *arena, struct script *script,
                        struct error *err);
