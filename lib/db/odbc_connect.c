#include <odbcinst.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "db/odbc.h"
#include "db/odbc_handle.h"

const char *odbc_attribute(const char *address, const char *key, struct arena *arena)
{
    for (const char *equals; (equals = strchr(address, '='));) {
        AUTO(buffer_free) struct buffer value = {0};
        const char *name = text_trim(arena_slice(arena, address, (size_t)(equals - address)));

        address = equals + 1 + strspn(equals + 1, " ");
        if (*address == '{')
            for (address++; *address && (*address != '}' || *++address == '}'); address++)
                buffer_add_byte(&value, *address);
        else
            buffer_add(&value, address, strcspn(address, ";"));
        if (strcasecmp(name, key) == 0)
            return text_trim(arena_text(arena, buffer_text(&value)));
        address += strcspn(address, ";");
        address += strspn(address, "; ");
    }
    return NULL;
}

const char *odbc_driver_library(const char *address, struct arena *arena)
{
    const char *driver = odbc_attribute(address, "Driver", arena);
    const char *source = odbc_attribute(address, "DSN", arena);
    char of_source[512] = "";
    char library[512] = "";

    if (!driver && source)
        SQLGetPrivateProfileString(source, "Driver", "", of_source, sizeof(of_source), "ODBC.INI");
    driver = driver ? driver : of_source;
    if (*driver)
        SQLGetPrivateProfileString(driver, "Driver", "", library, sizeof(library), "ODBCINST.INI");
    return arena_text(arena, *library ? library : driver);
}

bool odbc_fail(struct odbc *odbc, SQLSMALLINT type, SQLHANDLE handle, struct error *err)
{
    AUTO(buffer_free) struct buffer message = {0};
    char first_state[6] = "";
    SQLINTEGER first_native = 0;

    for (SQLSMALLINT record = 1; record <= 8; record++) {
        char state[6];
        char text[1024];
        SQLINTEGER native;

        if (!SQL_SUCCEEDED(SQLGetDiagRec(type, handle, record, (SQLCHAR *)state, &native, (SQLCHAR *)text,
                                         sizeof(text), &(SQLSMALLINT){0})))
            break;
        /* Warnings may come before the error. */
        if (!*first_state || text_starts(first_state, "01")) {
            text_copy(first_state, sizeof(first_state), state);
            first_native = native;
        }
        const char *words = text;

        while (*words == '[' && strchr(words, ']'))
            words = strchr(words, ']') + 1;
        buffer_printf(&message, "%s%s", separator(message.size, "; "), words);
    }
    db_put_error(&odbc->db, first_state, first_native,
                 message.size ? message.data : "the driver gave no reason", err);
    return false;
}

static void odbc_close(struct db *db)
{
    struct odbc *odbc = (struct odbc *)db;

    odbc_forget_prepared(odbc);
    if (odbc->connection) {
        SQLDisconnect(odbc->connection);
        SQLFreeHandle(SQL_HANDLE_DBC, odbc->connection);
    }
    if (odbc->environment)
        SQLFreeHandle(SQL_HANDLE_ENV, odbc->environment);
    free(odbc);
}

static const struct driver odbc_driver = {odbc_run, odbc_close};

static bool log_in(struct odbc *odbc, const struct login *login, struct error *err)
{
    AUTO(buffer_free) struct buffer address = {0};

    if (!SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_ENV, NULL, &odbc->environment)) ||
        !SQL_SUCCEEDED(
            SQLSetEnvAttr(odbc->environment, SQL_ATTR_ODBC_VERSION, as_attribute(SQL_OV_ODBC3), 0)) ||
        !SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_DBC, odbc->environment, &odbc->connection)))
        return error_set(err, ERROR_DOWN, "could not start the ODBC driver manager");
    SQLSetConnectAttr(odbc->connection, SQL_ATTR_LOGIN_TIMEOUT,
                      as_attribute((SQLULEN)login_timeout_seconds(login)), 0);
    buffer_add_text(&address, login->address);
    if (login->password) {
        buffer_add_text(&address, ";PWD=");
        buffer_add_quoted(&address, '{', login->password, '}');
    }
    SQLRETURN outcome = SQLDriverConnect(odbc->connection, NULL, (SQLCHAR *)buffer_text(&address), SQL_NTS,
                                         NULL, 0, NULL, SQL_DRIVER_NOPROMPT);

    explicit_bzero(address.data, address.size);
    if (SQL_SUCCEEDED(outcome) && SQL_SUCCEEDED(SQLGetInfo(odbc->connection, SQL_DBMS_NAME, odbc->db.product,
                                                           sizeof(odbc->db.product), &(SQLSMALLINT){0})))
        return true;
    odbc_fail(odbc, SQL_HANDLE_DBC, odbc->connection, err);
    if (text_starts(err->sqlstate, "IM") || strstr(err->message, "Can't open lib"))
        return error_hint(err,
                          "\"odbcinst -q -d\" lists the installed drivers; name one of them after Driver=.");
    return false;
}

bool odbc_open(const struct login *login, struct db **db, struct error *err)
{
    struct odbc *odbc = memory_new(sizeof(*odbc));
    struct socket_census census;

    odbc->db = (struct db){.driver = &odbc_driver, .link = login->link};
    census_take(&census);
    if (!log_in(odbc, login, err)) {
        odbc_close(&odbc->db);
        return false;
    }
    link_attach(login->link, census_newcomer(&census), login->timeout_ms);
    *db = &odbc->db;
    return true;
}
