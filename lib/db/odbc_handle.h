/* What the files of the ODBC code share. */
#pragma once

#include <sql.h>
#include <sqlext.h>

#include "db/db.h"

struct odbc {
    struct db db;
    SQLHENV environment;
    SQLHDBC connection;
    bool manual_commit;
    /* The last statement that was marked as repeated. */
    SQLHSTMT prepared;
    struct buffer prepared_sql;
    bool prepared_for_sets;
    size_t last_sets;
};

/* A statement while it runs. */
struct run {
    struct odbc *odbc;
    const struct manners *manners;
    SQLHSTMT handle;
    struct statement *statement;
    struct arena arena;
    struct error *err;
    SQLLEN *lengths;        /* room for those of the parameters that are yet to be bound */
    SQLUSMALLINT *statuses; /* of its sets of parameters */
    SQLULEN *sets_processed;
};

/* ODBC passes numeric attributes in a pointer. */
static inline SQLPOINTER as_attribute(SQLULEN number)
{
    return (SQLPOINTER)number; // NOLINT(performance-no-int-to-ptr)
}

/* Records the handle's diagnostics. Always false. */
bool odbc_fail(struct odbc *odbc, SQLSMALLINT type, SQLHANDLE handle, struct error *err);
/* Whether a call on the statement succeeded. */
bool odbc_check(struct run *run, SQLRETURN outcome);
SQLSMALLINT odbc_c_type(const struct run *run, enum value_form form);
bool odbc_run(struct db *db, struct statement *statement, struct error *err);
/* Carries out CALL_BEGIN, CALL_COMMIT or CALL_ROLLBACK. */
bool odbc_transact(struct odbc *odbc, enum call call, struct error *err);
SQLRETURN odbc_call_catalogue(struct run *run);

bool odbc_bind(struct run *run);
/* Once every result has been read: fails unless each set of parameters took effect. */
bool odbc_check_sets(struct run *run);

bool odbc_describe(struct run *run, size_t width);
bool odbc_fetch(struct run *run, size_t width);
void odbc_forget_prepared(struct odbc *odbc);
