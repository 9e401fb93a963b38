/* What the files of the SQL Server dialect share. */
#pragma once

#include "dialect/sql.h"

/* Babelfish would send a name from its catalogue in a code page. */
#define NAME_OF(column) "CAST(" column " AS nvarchar(128))"

bool sqlserver_describe_table(struct db *db, struct arena *arena, const struct table_name *name,
                              struct table *table, struct error *err);
bool sqlserver_describe_query(struct db *db, struct arena *arena, const char *query, struct params params,
                              struct table *table, struct error *err);
bool sqlserver_read(struct db *db, const struct selection *selection, struct row_sink sink,
                    struct error *err);
bool sqlserver_column_type(struct db *db, struct arena *arena, const struct column *source,
                           struct table_budget *budget, const char **type, struct error *err);
