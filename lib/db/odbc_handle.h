/* What the two halves of the ODBC code share. */
#pragma once

#include <sql.h>
#include <sqlext.h>

#include "db/db.h"

struct odbc {
    struct db db;
    SQLHENV environment;
    SQLHDBC connection;
    /* The last statement that was marked as repeated. */
    SQLHSTMT prepared;
    struct buffer prepared_sql;
};

/* ODBC passes numeric attributes in a pointer. */
static inline SQLPOINTER as_attribute(SQLULEN number)
{
    return (SQLPOINTER)number; // NOLINT(performance-no-int-to-ptr)
}

/* Records the handle's diagnostics. Always false. */
bool odbc_fail(struct odbc *odbc, SQLSMALLINT type, SQLHANDLE handle, struct error *err);
bool odbc_run(struct db *db, struct statement *statement, struct error *err);
void odbc_forget_prepared(struct odbc *odbc);
