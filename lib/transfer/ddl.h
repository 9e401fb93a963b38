/* The DDL that makes a target able to hold a source's columns. */
#pragma once

#include "transfer/plan.h"

/* Each adds to the plan's `ddl`. `key` has the source columns of the new table's primary key. */
bool ddl_create_table(struct db *db, struct arena *arena, struct plan *plan, const struct column_list *key,
                      struct error *err);
bool ddl_add_column(struct db *db, struct arena *arena, struct plan *plan, const struct route *route,
                    struct error *err);
/* The definition of a stage's last column. */
bool ddl_stage_row(struct db *db, struct arena *arena, const char **definition, struct error *err);
