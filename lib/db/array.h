/* A loader for ODBC drivers that take arrays of parameters: one prepared INSERT, with a row in each set. */
#pragma once

#include "db/db.h"

struct array_column {
    const struct column *column;
    const char *name;        /* SQL */
    const char *placeholder; /* SQL around a "?" */
    struct slot slot;
};

struct array_style {
    size_t most_rows;
    size_t most_bytes; /* every value of a column takes the room of its longest */
    char between; /* after a timestamp's date, with just its column's decimal places; or 0 for the usual form
                   */
};

/* While the server takes one array, the next is filled. So the connection is the loader's until it has ended.
 */
struct loader *array_loader(struct db *db, const char *table, const struct array_column *columns,
                            size_t width, struct array_style style);
