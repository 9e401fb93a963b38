/* What the files of the Oracle dialect share. */
#pragma once

#include "dialect/sql.h"

/* `type.wire` in an Oracle table: any of these. */
enum oracle_wire {
    WIRE_LOB = 1 << 0,
    WIRE_NATIONAL = 1 << 1,
    WIRE_DATE = 1 << 2, /* a timestamp in whole seconds */
};

#define OWN_SCHEMA "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"

bool oracle_describe_table(struct db *db, struct arena *arena, const struct table_name *name,
                           struct table *table, struct error *err);
bool oracle_describe_query(struct db *db, struct arena *arena, const char *query, struct params params,
                           struct table *table, struct error *err);
bool oracle_read(struct db *db, const struct selection *selection, struct row_sink sink, struct error *err);
bool oracle_column_type(struct db *db, struct arena *arena, const struct column *source,
                        struct table_budget *budget, const char **type, struct error *err);
