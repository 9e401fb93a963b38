/* What the files of the SQLite dialect share. */
#pragma once

#include "dialect/sql.h"

/* The driver streams only statements that have no parameters, so a query's rows pass through this table. */
#define QUERY_TABLE "temp.waybill_query"

/* The driver knows nothing of comments, and takes a quote, a semicolon or a "?" in one at face value. */
const char *sqlite_without_comments(const char *sql, struct arena *arena);
bool sqlite_describe_table(struct db *db, struct arena *arena, const struct table_name *name,
                           struct table *table, struct error *err);
bool sqlite_describe_query(struct db *db, struct arena *arena, const char *query, struct params params,
                           struct table *table, struct error *err);
bool sqlite_column_type(struct db *db, struct arena *arena, const struct column *source,
                        struct table_budget *budget, const char **type, struct error *err);
