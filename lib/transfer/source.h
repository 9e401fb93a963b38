/* What a payload selects from its source. */
#pragma once

#include "dialect/dialect.h"
#include "transfer/members.h"

struct source {
    struct db *db;
    struct table whole;
    struct selection selection;
    struct table selected; /* has a key only if all of the key's columns were selected */
};

/* Begins the snapshot in which those tables are described and read. Even if it fails, db_rollback() must
 * follow. */
bool source_begin(struct db *db, const struct members *tables, struct error *err);
bool source_describe(struct db *db, const struct payload *payload, struct arena *arena, struct source *source,
                     struct error *err);
/* Fails if there is no such table. */
bool source_find_table(struct db *db, const struct table_name *name, struct arena *arena, struct table *table,
                       struct error *err);
bool source_read(const struct source *source, struct row_sink sink, struct error *err);

/* Fails for a column whose values no driver carries exactly. */
bool column_check_usable(const struct column *column, struct error *err);
/* Looks a table up by the name that a user gave. The width is 0 if there is none. */
bool table_describe(struct db *db, struct arena *arena, const struct table_name *name, struct table *table,
                    struct error *err);
