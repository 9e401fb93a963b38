/* Pieces of SQL that every engine writes alike. Names are always quoted. */
#pragma once

#include "dialect/dialect.h"

void sql_add_name(const struct db *db, struct buffer *sql, const char *name);
const char *sql_name(const struct db *db, struct arena *arena, const char *name);
const char *sql_table(const struct db *db, struct arena *arena, const struct table_name *name);
/* Adds the pattern once for each column, with its name for each "@", and `between` in between. */
void sql_add_each(const struct db *db, struct buffer *sql, const struct column_list *columns,
                  const char *pattern, const char *between);
const char *sql_each(const struct db *db, struct arena *arena, const struct column_list *columns,
                     const char *pattern, const char *between);
/* The columns of stage `s`. Those that the server may round, or else all, are cast to the target's types. */
const char *sql_staged_values(const struct db *db, struct arena *arena, const struct column_list *columns,
                              bool cast_all);
/* The condition that a row of `target` has the key of a row of stage `s`. */
const char *sql_staged_match(const struct db *db, struct arena *arena, const struct column_list *key,
                             const char *target);
/* Adds " FROM ..." and any WHERE. Users' SQL stands on lines of its own, as it may end in a comment. */
void sql_add_source(const struct db *db, struct buffer *sql, const struct selection *selection);
/* For a user's text that holds more than one statement. Always false. */
bool sql_refuse_several(struct error *err);
/* Runs a user's query for no rows, to learn its columns. */
bool sql_describe(struct db *db, struct arena *arena, const char *query, struct params params,
                  struct description *description, struct error *err);

/* Where a driver buffers whole results, rows are read in pages that follow the size of the rows seen so far.
 */
struct pager {
    int64_t limit; /* of the page to ask for */
    int64_t rows;  /* in the current page */
    int64_t bytes;
};

struct pager pager_start(const struct column_list *columns);
void pager_count(struct pager *pager, const struct value *row, size_t width);
/* False if the page was the last. */
bool pager_turn(struct pager *pager);
