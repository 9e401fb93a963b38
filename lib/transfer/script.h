/* A user's statements that run as one transaction: the payload of a `sql` job, or a transfer's `apply`. */
#pragma once

#include "db/db.h"

/* A statement's parameters, with true and false as 1 and 0, and as words. */
struct given_params {
    struct params plain, spelt;
};

struct params params_for(const struct given_params *params, const struct db *db);

struct step {
    const char *sql;
    struct given_params params;
    int64_t expect_rows; /* -1 for any number */
    const char *abandon_reason;
};

struct statement step_statement(const struct step *step, const struct db *db);

struct script {
    const char *connection;
    struct step *steps;
    size_t count;
};

bool script_parse(const char *text, struct arena *arena, struct script *script, struct error *err);
/* Reads a list of steps, each an object or just its SQL. */
bool script_parse_steps(const json_t *list, const char *name, struct arena *arena, struct script *script,
                        struct error *err);
/* The same steps, with `table` for each {stage} that stands outside quotes and comments. */
struct script script_with_stage(const struct script *script, const char *table, struct arena *arena);
