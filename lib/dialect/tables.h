/* Finding, creating and dropping tables. Our own live in the default schema. */
#pragma once

#include "dialect/dialect.h"

/* The names that are LIKE the pattern, in the first column. */
bool tables_list(struct db *db, struct arena *arena, const char *pattern, struct rows *names,
                 struct error *err);
/* Each ordinary table's schema and name. With no schema, those of the default one. */
bool tables_in_schema(struct db *db, struct arena *arena, const char *schema, struct rows *tables,
                      struct error *err);
/* `name` is as the catalogue has it. */
bool tables_has(struct db *db, const char *name, bool *exists, struct error *err);
/*
 * Creates the table unless it exists. If another session does so meanwhile, it may fail with
 * ERROR_DUPLICATE.
 */
bool tables_create(struct db *db, const char *verb, const char *name, const char *columns, struct error *err);
/* Drops the table if it exists. */
bool tables_drop(struct db *db, const char *name, struct error *err);
/* The foreign keys to a table; see enum reference_field. */
bool tables_references(struct db *db, struct arena *arena, const struct table_name *table, struct rows *rows,
                       struct error *err);
/* Of rows that have a schema and a name from column `at` on, the one that a user's name means, or else their
 * count. */
size_t tables_pick(const struct rows *found, size_t at, const struct table_name *name);
