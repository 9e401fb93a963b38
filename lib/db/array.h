/* A loader for ODBC drivers that take arrays of parameters: one prepared INSERT, with a row in each set. */
#pragma once

#include "db/db.h"

struct array_column {
    const struct column *column;
    const char *name;        /* SQL */
    const char *placeholder; /* SQL around a "?" */
    struct slot slot;
};

/* The most rows that go at once. */
#define ARRAY_ROWS 1000

/* Timestamps are written with `between` after their date. */
struct loader *array_loader(struct db *db, const char *table, const struct array_column *columns,
                            size_t width, size_t most_rows, char between);
