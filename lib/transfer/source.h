/* What a payload selects from its source. */
#pragma once

#include "dialect/dialect.h"
#include "transfer/payload.h"

struct source {
    struct db *db;
    struct table whole;
    struct selection selection;
    struct table selected; /* has a key only if all of the key's columns were selected */
};

/* Begins the snapshot and describes the rows. On success, source_read() or db_rollback() must end it. */
bool source_open(struct db *db, const struct payload *payload, struct arena *arena, struct source *source,
                 struct error *err);
bool source_read(const struct source *source, struct row_sink sink, struct error *err);

/* Fails for a column whose values no driver carries exactly. */
bool column_check_usable(const struct column *column, struct error *err);
/* Looks a table up by the name that a user gave. The width is 0 if there is none. */
bool table_describe(struct db *db, struct arena *arena, const struct table_name *name, struct table *table,
                    struct error *err);
