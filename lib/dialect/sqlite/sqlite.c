/* SQLite, through ODBC: sessions, errors, reading and writing. */
#include "dialect/sqlite/sqlite.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "batch/number.h"
#include "db/insert.h"

struct reader {
    struct row_sink sink;
    struct row_space row;
};

/* The driver gives only SQLite's primary result codes, so the words must tell the rest. */
static enum error_code classify(const char *sqlstate, long native, const char *message)
{
    (void)sqlstate;
    switch (native) {
    case -1: /* the driver's own */
    case 1:  /* SQLITE_ERROR */
        return text_starts(message, "no such table")    ? ERROR_NO_TABLE
               : text_starts(message, "no such column") ? ERROR_NO_COLUMN
               : strstr(message, "within a transaction") && !strstr(message, "cannot start")
                   ? ERROR_OWN_TRANSACTION
               : strstr(message, "already exists")                                        ? ERROR_DUPLICATE
               : strstr(message, "no such savepoint") || strstr(message, "out of memory") ? ERROR_DATABASE
                                                                                          : ERROR_STATEMENT;
    case 3: /* SQLITE_PERM */
    case 8: /* SQLITE_READONLY */
        return ERROR_FORBIDDEN;
    case 18: /* SQLITE_TOOBIG */
    case 20: /* SQLITE_MISMATCH */
        return ERROR_VALUE;
    case 19: /* SQLITE_CONSTRAINT */
        return text_starts(message, "UNIQUE") ? ERROR_DUPLICATE : ERROR_CONSTRAINT;
    default:
        return ERROR_DATABASE;
    }
}

/* SQLite would open the file for reading, and later blame the job. */
static bool check_writable(struct db *db, struct arena *arena, struct error *err)
{
    struct rows files;

    if (!db_select(db, arena, "PRAGMA database_list", NO_PARAMS, &files, err))
        return false;

    const char *path = rows_text(&files, 0, 2);
    if (!path || access(path, W_OK) == 0 || errno != EROFS)
        return true;
    error_put_errno(err, "could not write \"%s\"", path);
    return error_hint(err, SANDBOX_ADVICE);
}

static bool start_session(struct db *db, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    struct rows journal;

    /* The driver lowers `synchronous`. EXTRA also syncs the removal of the journal, which is the commit. */
    if (!db_execute(db, "PRAGMA synchronous = EXTRA", NO_PARAMS, err) ||
        !db_execute(db, "PRAGMA temp_store = FILE", NO_PARAMS, err) ||
        !db_select(db, &arena, "PRAGMA journal_mode", NO_PARAMS, &journal, err))
        return false;
    if (!db_execute(db, "SELECT 1 FROM pragma_table_list LIMIT 0", NO_PARAMS, err))
        return err->code == ERROR_NO_TABLE && error_hint(err, "Waybill needs SQLite 3.37 or later.");

    const char *mode = rows_text(&journal, 0, 0);

    if (db->access == ACCESS_WRITE &&
        (!mode || strcasecmp(mode, "off") == 0 || strcasecmp(mode, "memory") == 0)) {
        error_put(err, ERROR_TARGET,
                  "the database keeps no journal on disk, so it cannot roll back after a crash");
        return error_hint(err,
                          "Name a file after Database=, and remove JournalMode from the connection string.");
    }
    return db->access == ACCESS_READ || check_writable(db, &arena, err);
}

static bool check_durability(struct db *db, struct arena *arena, struct finding *finding, struct error *err)
{
    struct rows rows;

    if (!db_select(db, arena, "PRAGMA synchronous", NO_PARAMS, &rows, err))
        return false;
    finding->ok = rows_integer(&rows, 0, 0) == 3;
    finding->text = finding->ok ? "commits are durable" : "the driver ignored PRAGMA synchronous = EXTRA";
    return true;
}

/*
 * The driver hands everything over as text, with reals cut to 15 digits and text cut at a NUL. So each value
 * is marked: t and text, a JSON string where it has a NUL, r and a real, X'..' for a blob, or an integer's
 * digits.
 */
#define MARKED                                                                                         \
    "CASE typeof(@) WHEN 'text' THEN CASE WHEN instr(@, char(0)) THEN json_quote(@) ELSE 't' || @ END" \
    " WHEN 'real' THEN printf('r%!.18e', @) ELSE @ END"

static bool unmark_json(const struct value *marked, struct buffer *scratch)
{
    json_auto_t *json = json_loadb(marked->bytes, marked->size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);

    buffer_add(scratch, json_string_value(json), json_string_length(json));
    return json;
}

static bool unmark(const struct value *marked, struct buffer *scratch, struct value *value)
{
    struct decimal decimal;
    bool valid;

    *value = (struct value){0};
    scratch->size = 0;
    if (!marked->size)
        return marked->form == VALUE_NULL;
    switch (*marked->bytes) {
    case 't':
        *value = value_slice(VALUE_TEXT, marked->bytes + 1, marked->size - 1);
        return true;
    case 'r':
        value->form = VALUE_REAL;
        return real_parse(marked->bytes + 1, marked->size - 1, false, &value->real);
    case '"':
        valid = unmark_json(marked, scratch);
        *value = value_of_buffer(VALUE_TEXT, scratch);
        return valid;
    case 'X':
        valid = marked->size >= 3 && hex_decode(scratch, marked->bytes + 2, marked->size - 3);
        *value = value_of_buffer(VALUE_BYTES, scratch);
        return valid;
    default:
        value->form = VALUE_INTEGER;
        return decimal_parse(marked->bytes, marked->size, &decimal) &&
               decimal_to_integer(&decimal, &value->integer);
    }
}

static bool take_marked_row(void *context, const struct value *row, size_t width, struct error *err)
{
    struct reader *reader = context;

    for (size_t i = 0; i < width; i++)
        if (!unmark(&row[i], &reader->row.scratch[i], &reader->row.values[i]))
            return error_set(err, ERROR_VALUE, "column %zu has text that holds a NUL and is not UTF-8",
                             i + 1);
    return reader->sink.take(reader->sink.context, reader->row.values, width, err);
}

const char *sqlite_without_comments(const char *sql, struct arena *arena)
{
    char *text = arena_text(arena, sql);

    for (char *at = text; at && *at;) {
        bool comment = text_starts(at, "--") || text_starts(at, "/*");

        if (!comment && !strchr("'\"`[", *at)) {
            at++;
            continue;
        }
        const char *close = *at == '-' ? "\n" : *at == '/' ? "*/" : *at == '[' ? "]" : (char[]){*at, '\0'};
        char *end = strstr(at + 1 + comment, close);

        end = end ? end + strlen(close) : at + strlen(at);
        if (comment)
            memset(at, ' ', (size_t)(end - at));
        at = end;
    }
    return text;
}

/* A condition knows the columns by the query's names for them. */
static void add_query_table(const struct db *db, struct buffer *sql, const struct selection *selection)
{
    buffer_add_text(sql, " FROM " QUERY_TABLE);
    if (!selection->where)
        return;
    buffer_add_text(sql, " WHERE rowid IN (SELECT waybill_row FROM (SELECT rowid AS waybill_row");
    for (size_t i = 0; i < selection->table->width; i++) {
        buffer_printf(sql, ", c%zu AS ", i);
        sql_add_name(db, sql, selection->table->columns[i].name);
    }
    buffer_printf(sql, " FROM " QUERY_TABLE ") WHERE %s)", selection->where);
}

static const char *bound_text(struct arena *arena, const struct column *column, const char *expression)
{
    (void)column;
    return arena_printf(arena, "nullif(quote(%s), 'NULL')", expression);
}

static bool read_rows(struct db *db, const struct selection *selection, struct row_sink sink,
                      struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    AUTO(buffer_free) struct buffer sql = {0};
    struct reader reader = {.sink = sink};
    const struct selection filtered = {.table = selection->table,
                                       .where = sqlite_without_comments(selection->where, &arena)};

    for (size_t i = 0; i < selection->columns.count; i++) {
        const struct column *column = selection->columns.items[i];
        struct column stored = {.name = selection->query
                                            ? arena_printf(&arena, "c%td", column - selection->table->columns)
                                            : column->name};

        buffer_add_text(&sql, i ? ", " : "SELECT ");
        sql_add_each(db, &sql, &(struct column_list){&(const struct column *){&stored}, 1}, MARKED, "");
        /* Unnamed, a column would be called by its whole expression. */
        buffer_printf(&sql, " AS waybill_%zu", i);
    }
    if (selection->query)
        add_query_table(db, &sql, selection);
    else
        sql_add_source(db, &sql, &filtered);
    row_space_init(&reader.row, selection->columns.count);
    bool complete =
        db_run(db, &(struct statement){.sql = buffer_text(&sql), .sink = {take_marked_row, &reader}}, err);

    row_space_free(&reader.row);
    return complete;
}

/*
 * The driver would run only the first statement of some texts. A trigger's own semicolons end with its END.
 */
static bool is_single(const char *sql)
{
    char words[3][16] = {0};
    const char *last = NULL;

    (void)sscanf(sql, "%15s %15s %15s", words[0], words[1], words[2]);
    bool is_trigger = !strcasecmp(words[0], "CREATE") &&
                      (!strcasecmp(words[1], "TRIGGER") || !strcasecmp(words[2], "TRIGGER"));
    for (const char *at = sql; at && *at; at += at != NULL) {
        if (strchr("'\"`[", *at))
            at = strchr(at + 1, *at == '[' ? ']' : *at);
        else if (*at == ';' &&
                 (!is_trigger || (last && !strncasecmp(last + strspn(last, " \t\r\n"), "END", 3))))
            return !at[strspn(at, "; \t\r\n")];
        else if (*at == ';')
            last = at + 1;
    }
    return true;
}

/* The driver counts nothing after WITH, and gives DDL the count of the statement before it. */
static bool run_step(struct db *db, struct statement *statement, struct error *err)
{
    static const char changes_sql[] = "SELECT total_changes(), changes()";
    AUTO(arena_free) struct arena arena = {0};
    struct rows before;
    struct rows after;
    struct description description = {.arena = &arena};
    struct statement step = *statement;

    step.sql = sqlite_without_comments(statement->sql, &arena);
    step.unstreamed = true;
    step.description = &description;
    if (!is_single(step.sql))
        return sql_refuse_several(err);
    if (!db_select(db, &arena, changes_sql, NO_PARAMS, &before, err) || !db_run(db, &step, err) ||
        !db_select(db, &arena, changes_sql, NO_PARAMS, &after, err))
        return false;
    statement->affected = rows_integer(&after, 0, 0) != rows_integer(&before, 0, 0)
                              ? rows_integer(&after, 0, 1)
                          : description.width ? step.affected
                                              : 0;
    return true;
}

/* The driver prepares an INSERT anew at each execution, unless it begins with WITH. */
static bool open_loader(struct db *db, const char *table, const char *on_conflict,
                        const struct column_list *columns, struct loader **loader, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    const char *head =
        arena_printf(&arena, "WITH waybill_unused AS (SELECT 1) INSERT%s INTO %s (%s)",
                     on_conflict ? on_conflict : "", table, sql_each(db, &arena, columns, "@", ", "));

    (void)err;
    *loader = insert_loader(
        db,
        &(struct insert_style){.head = head, .width = columns->count, .max_params = 1000, .uncounted = true});
    return true;
}

static void add_update(struct db *db, struct buffer *sql, const struct update *update)
{
    buffer_printf(sql, "UPDATE%s %s AS t SET ", update->on_conflict, update->target);
    sql_add_each(db, sql, &update->columns, "@ = s.@", ", ");
    buffer_printf(sql, " FROM %s s WHERE %s AND %s AND (", update->stage, update->match, update->range);
    sql_add_each(db, sql, &update->columns, "t.@ COLLATE BINARY", ", ");
    buffer_add_text(sql, ") IS NOT (");
    sql_add_each(db, sql, &update->columns, "s.@", ", ");
    buffer_add_byte(sql, ')');
}

const struct dialect sqlite_dialect = {
    .name = "sqlite",
    .products = {"SQLite", "sqlite3"},
    /* StepAPI streams, as long as the transaction was begun in SQL rather than by the driver. */
    .drivers = {{"sqlite3odbc", "StepAPI=1;BigInt=1;NoWCHAR=1;LongNames=1;ShortNames=1;Timeout=1000000",
                 "NoCreat=1;"}},
    .quote = '"',
    .embedded = true,
    .begin_write = "BEGIN IMMEDIATE",
    .begin_snapshot = "BEGIN",
    .insert_option = "",
    .table_options = "",
    .create_stage = "CREATE TABLE",
    .list_tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE ?",
    .list_references = "SELECT k.id || '.' || t.name, t.schema, t.name, k.\"from\", coalesce(k.\"to\","
                       " (SELECT name FROM pragma_table_info(k.\"table\", t.schema) WHERE pk = k.seq + 1)),"
                       " k.on_delete NOT IN ('RESTRICT', 'NO ACTION'), 1"
                       " FROM pragma_table_list t, pragma_foreign_key_list(t.name, t.schema) k"
                       " WHERE t.schema = ? AND k.\"table\" = ? COLLATE NOCASE"
                       " AND (SELECT * FROM pragma_foreign_keys) ORDER BY 1",
    .classify = classify,
    .start_session = start_session,
    .run_step = run_step,
    .plain_text = sqlite_without_comments,
    .bound_text = bound_text,
    .defer_references = "PRAGMA defer_foreign_keys = ON",
    .list_schema =
        "SELECT schema, name FROM pragma_table_list WHERE schema = coalesce(?, 'main') COLLATE NOCASE"
        " AND type = 'table' AND substr(name, 1, 7) <> 'sqlite_' ORDER BY 2",
    .locate_ledger = "SELECT 'main.waybill_ledger'",
    .check_durability = check_durability,
    .describe_table = sqlite_describe_table,
    .describe_query = sqlite_describe_query,
    .read = read_rows,
    .column_type = sqlite_column_type,
    .open_loader = open_loader,
    .index_stage = sql_index_stage,
    .add_update = add_update,
};
