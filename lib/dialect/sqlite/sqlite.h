/* What the files of the SQLite dialect share. */
#pragma once

#include "dialect/sql.h"

/* A query's columns have no types until it has run, so its rows pass through this table. */
#define QUERY_TABLE "temp.waybill_query"

bool sqlite_describe_table(struct db *db, struct arena *arena, const struct table_name *name,
                           struct table *table, struct error *err);
bool sqlite_describe_query(struct db *db, struct arena *arena, const char *query, struct params params,
                           struct table *table, struct error *err);
bool sqlite_column_type(struct db *db, struct arena *arena, const struct column *source,
                        struct table_budget *budget, const char **type, struct error *err);
/* Whether a column has no affinity, and so converts no value. */
bool sqlite_keeps_any(const struct type *type);
