/* Runs a statement over ODBC. Text crosses as UTF-8 in SQL_C_CHAR: drivers get wide characters wrong. */
#include <stdlib.h>
#include <sys/param.h>

#include "db/odbc_handle.h"

/* Each column is bound to this much room. A longer value is fetched again, whole. */
#define BOUND_SIZE 2048

struct run {
    struct odbc *odbc;
    SQLHSTMT handle;
    struct statement *statement;
    struct arena arena;
    struct error *err;
};

struct binding {
    enum value_form form;
    SQLLEN length;
    union {
        int64_t bits;
        char bytes[BOUND_SIZE];
    };
};

static const SQLSMALLINT c_types[] = {
    [VALUE_NULL] = SQL_C_CHAR, [VALUE_INTEGER] = SQL_C_SBIGINT, [VALUE_REAL] = SQL_C_DOUBLE,
    [VALUE_TEXT] = SQL_C_CHAR, [VALUE_BYTES] = SQL_C_BINARY,
};

static const SQLSMALLINT sql_types[] = {
    [VALUE_NULL] = SQL_VARCHAR, [VALUE_INTEGER] = SQL_BIGINT,  [VALUE_REAL] = SQL_DOUBLE,
    [VALUE_TEXT] = SQL_VARCHAR, [VALUE_BYTES] = SQL_VARBINARY,
};

static bool check(struct run *run, SQLRETURN outcome)
{
    return SQL_SUCCEEDED(outcome) || odbc_fail(run->odbc, SQL_HANDLE_STMT, run->handle, run->err);
}

static bool bind_params(struct run *run)
{
    const struct params *params = &run->statement->params;
    SQLLEN *lengths = ARENA_NEW(&run->arena, SQLLEN, params->count);

    for (size_t i = 0; i < params->count; i++) {
        const struct value *value = &params->values[i];
        bool has_bytes = value_has_bytes(value);
        const void *data = !has_bytes ? (const void *)&value->integer : value->size ? value->bytes : "";

        lengths[i] = value->form == VALUE_NULL ? SQL_NULL_DATA : has_bytes ? (SQLLEN)value->size : 8;
        if (!check(run, SQLBindParameter(run->handle, (SQLUSMALLINT)(i + 1), SQL_PARAM_INPUT,
                                         c_types[value->form], sql_types[value->form], MAX(value->size, 1), 0,
                                         (SQLPOINTER)data, MAX(lengths[i], 0), &lengths[i])))
            return false;
    }
    return true;
}

static bool describe(struct run *run, size_t width)
{
    struct description *description = run->statement->description;

    description->width = width;
    description->columns = ARENA_NEW(description->arena, struct described, width);
    for (size_t i = 0; i < width; i++) {
        SQLUSMALLINT number = (SQLUSMALLINT)(i + 1);
        char name[1024];
        char label[1024] = "";
        char type_name[256] = "";
        SQLULEN size = 0;
        SQLSMALLINT scale = 0;
        SQLSMALLINT unused;
        SQLLEN is_unsigned = 0;

        if (!check(run, SQLDescribeCol(run->handle, number, (SQLCHAR *)name, sizeof(name), &unused, &unused,
                                       &size, &scale, &unused)) ||
            !check(run, SQLColAttribute(run->handle, number, SQL_DESC_LABEL, label, sizeof(label), &unused,
                                        NULL)) ||
            !check(run, SQLColAttribute(run->handle, number, SQL_DESC_TYPE_NAME, type_name, sizeof(type_name),
                                        &unused, NULL)) ||
            !check(run, SQLColAttribute(run->handle, number, SQL_DESC_UNSIGNED, NULL, 0, NULL, &is_unsigned)))
            return false;
        /* The label is the whole name: one driver cuts the name at a dot. */
        description->columns[i] = (struct described){arena_text(description->arena, *label ? label : name),
                                                     arena_text(description->arena, type_name),
                                                     (int64_t)size,
                                                     scale,
                                                     is_unsigned == SQL_TRUE,
                                                     -1};
    }
    return true;
}

static bool fetch_whole(struct run *run, size_t column, const struct binding *binding, struct buffer *whole)
{
    size_t terminator = binding->form == VALUE_TEXT;

    whole->size = 0;
    for (SQLLEN left = binding->length;;) {
        size_t room = left == SQL_NO_TOTAL ? MAX(whole->size, 64 * KIB) : (size_t)left;

        if (!check(run, SQLGetData(run->handle, (SQLUSMALLINT)(column + 1), c_types[binding->form],
                                   buffer_reserve(whole, room), (SQLLEN)(room + terminator), &left)))
            return false;
        if (left < 0 && left != SQL_NO_TOTAL)
            return error_set(run->err, ERROR_DATABASE, "the driver lost a long value");
        bool complete = left != SQL_NO_TOTAL && (size_t)left <= room;

        whole->size += complete ? (size_t)left : room;
        if (complete)
            return true;
        left -= left == SQL_NO_TOTAL ? 0 : (SQLLEN)room;
    }
}

/* A driver may report success for a value that it cut short, so every length is checked. */
static bool read_row(struct run *run, const struct binding *bindings, struct row_space *row)
{
    for (size_t i = 0; i < row->width; i++) {
        const struct binding *binding = &bindings[i];

        if (binding->length == SQL_NULL_DATA)
            row->values[i] = (struct value){0};
        else if (binding->form == VALUE_INTEGER || binding->form == VALUE_REAL)
            row->values[i] = value_number(binding->form, binding->bits);
        else if (binding->length >= 0 && binding->length < BOUND_SIZE)
            row->values[i] = value_slice(binding->form, binding->bytes, (size_t)binding->length);
        else if (fetch_whole(run, i, binding, &row->scratch[i]))
            row->values[i] = value_of_buffer(binding->form, &row->scratch[i]);
        else
            return false;
    }
    return true;
}

static bool fetch_rows(struct run *run, size_t width)
{
    AUTO(arena_free) struct arena arena = {0};
    AUTO(row_space_free) struct row_space row = {0};
    const struct statement *statement = run->statement;
    struct binding *bindings = ARENA_NEW(&arena, struct binding, width);
    bool succeeded = true;

    row_space_init(&row, width);
    for (size_t i = 0; succeeded && i < width; i++) {
        bindings[i].form = statement->forms ? statement->forms[i] : VALUE_TEXT;
        succeeded = check(run, SQLBindCol(run->handle, (SQLUSMALLINT)(i + 1), c_types[bindings[i].form],
                                          bindings[i].bytes, BOUND_SIZE, &bindings[i].length));
    }
    for (SQLRETURN outcome; succeeded && (outcome = SQLFetch(run->handle)) != SQL_NO_DATA;) {
        link_count_row(run->odbc->db.link);
        succeeded = check(run, outcome) && read_row(run, bindings, &row) &&
                    statement->sink.take(statement->sink.context, row.values, width, run->err);
        if (statement->first_rows_only)
            break;
    }
    SQLFreeStmt(run->handle, SQL_UNBIND);
    return succeeded;
}

static bool count_rows(struct run *run)
{
    for (SQLRETURN outcome; (outcome = SQLFetch(run->handle)) != SQL_NO_DATA; run->statement->affected++) {
        link_count_row(run->odbc->db.link);
        if (!check(run, outcome))
            return false;
    }
    return true;
}

static bool read_result(struct run *run)
{
    struct statement *statement = run->statement;
    SQLSMALLINT width;
    SQLLEN affected = 0;

    if (!check(run, SQLNumResultCols(run->handle, &width)))
        return false;
    if (width && statement->description && !describe(run, (size_t)width))
        return false;
    if (width)
        return statement->counted ? count_rows(run) : !statement->sink.take || fetch_rows(run, (size_t)width);
    if (!check(run, SQLRowCount(run->handle, &affected)))
        return false;
    statement->affected += MAX(affected, 0);
    return true;
}

/* An error can hide behind any result, so all are read. */
static bool read_results(struct run *run, SQLRETURN outcome)
{
    for (; outcome != SQL_NO_DATA; outcome = SQLMoreResults(run->handle))
        if (!check(run, outcome) || !read_result(run))
            return false;
    return true;
}

void odbc_forget_prepared(struct odbc *odbc)
{
    if (odbc->prepared)
        SQLFreeHandle(SQL_HANDLE_STMT, odbc->prepared);
    odbc->prepared = NULL;
    buffer_free(&odbc->prepared_sql);
}

static bool new_handle(struct run *run)
{
    return SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_STMT, run->odbc->connection, &run->handle)) ||
           odbc_fail(run->odbc, SQL_HANDLE_DBC, run->odbc->connection, run->err);
}

static bool check_param_count(struct run *run)
{
    SQLSMALLINT wanted;

    if (!check(run, SQLNumParams(run->handle, &wanted)))
        return false;
    if ((size_t)wanted == run->statement->params.count)
        return true;
    error_put(run->err, ERROR_STATEMENT, "the SQL has %d placeholders, but there are %zu parameters", wanted,
              run->statement->params.count);
    return error_hint(run->err, "Over ODBC, write ? for each value in \"params\".");
}

static bool run_prepared(struct run *run)
{
    struct odbc *odbc = run->odbc;
    const char *sql = run->statement->sql;

    run->handle = odbc->prepared;
    if (!odbc->prepared || strcmp(buffer_text(&odbc->prepared_sql), sql) != 0) {
        odbc_forget_prepared(odbc);
        if (!new_handle(run))
            return false;
        odbc->prepared = run->handle;
        /* One driver would stream a statement that begins with WITH, and never run it if it returns no
         * columns. */
        if (run->statement->unstreamed)
            SQLSetStmtAttr(run->handle, SQL_ATTR_CURSOR_TYPE, as_attribute(SQL_CURSOR_STATIC), 0);
        buffer_add_text(&odbc->prepared_sql, sql);
        if (!check(run, SQLPrepare(run->handle, (SQLCHAR *)sql, SQL_NTS)) ||
            (run->statement->verbatim && !check_param_count(run)))
            return false;
    }
    return bind_params(run) && read_results(run, SQLExecute(run->handle));
}

bool odbc_run(struct db *db, struct statement *statement, struct error *err)
{
    struct run run = {.odbc = (struct odbc *)db, .statement = statement, .err = err};
    bool succeeded;

    /* Run directly, a text that cannot be prepared is sent as it is by one driver, and can hang it. */
    if (statement->repeated || statement->verbatim) {
        if (!(succeeded = run_prepared(&run)) || !statement->repeated)
            odbc_forget_prepared(run.odbc);
    } else {
        /* What is prepared may refer to a table that this statement, or a later job's, changes. */
        odbc_forget_prepared(run.odbc);
        succeeded = new_handle(&run) && bind_params(&run) &&
                    read_results(&run, SQLExecDirect(run.handle, (SQLCHAR *)statement->sql, SQL_NTS));
        if (run.handle)
            SQLFreeHandle(SQL_HANDLE_STMT, run.handle);
    }
    arena_free(&run.arena);
    return succeeded;
}
