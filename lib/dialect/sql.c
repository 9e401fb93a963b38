#include "dialect/sql.h"

#include <sys/param.h>

#define PAGE_BYTES ((int64_t)(4 * MIB))
#define VALUE_OVERHEAD 24
#define UNBOUNDED_GUESS ((int64_t)(32 * KIB))

void sql_add_name(const struct db *db, struct buffer *sql, const char *name)
{
    buffer_add_quoted(sql, db->dialect->quote, name, db->dialect->quote);
}

const char *sql_name(const struct db *db, struct arena *arena, const char *name)
{
    AUTO(buffer_free) struct buffer sql = {0};

    sql_add_name(db, &sql, name);
    return arena_text(arena, buffer_text(&sql));
}

const char *sql_table(const struct db *db, struct arena *arena, const struct table_name *name)
{
    const char *table = sql_name(db, arena, name->table);

    return name->schema ? arena_printf(arena, "%s.%s", sql_name(db, arena, name->schema), table) : table;
}

void sql_add_each(const struct db *db, struct buffer *sql, const struct column_list *columns,
                  const char *pattern, const char *between)
{
    for (size_t i = 0; i < columns->count; i++) {
        buffer_add_text(sql, separator(i, between));
        for (const char *at = pattern; *at; at++)
            if (*at == '@')
                sql_add_name(db, sql, columns->items[i]->name);
            else
                buffer_add_byte(sql, *at);
    }
}

const char *sql_each(const struct db *db, struct arena *arena, const struct column_list *columns,
                     const char *pattern, const char *between)
{
    AUTO(buffer_free) struct buffer sql = {0};

    sql_add_each(db, &sql, columns, pattern, between);
    return arena_text(arena, buffer_text(&sql));
}

const char *sql_staged_values(const struct db *db, struct arena *arena, const struct column_list *columns,
                              bool cast_all)
{
    AUTO(buffer_free) struct buffer sql = {0};

    for (size_t i = 0; i < columns->count; i++) {
        bool cast = cast_all || columns->items[i]->server_rounds;

        buffer_printf(&sql, "%s%ss.", separator(i, ", "), cast ? "CAST(" : "");
        sql_add_name(db, &sql, columns->items[i]->name);
        if (cast)
            buffer_printf(&sql, " AS %s)", columns->items[i]->declared);
    }
    return arena_text(arena, buffer_text(&sql));
}

const char *sql_staged_match(const struct db *db, struct arena *arena, const struct column_list *key,
                             const char *target)
{
    AUTO(buffer_free) struct buffer sql = {0};

    for (size_t i = 0; i < key->count; i++)
        buffer_printf(&sql, "%s%s.%s = %s", separator(i, " AND "), target,
                      sql_name(db, arena, key->items[i]->name),
                      sql_staged_values(db, arena, &(struct column_list){&key->items[i], 1}, false));
    return arena_text(arena, buffer_text(&sql));
}

void sql_add_source(const struct db *db, struct buffer *sql, const struct selection *selection)
{
    AUTO(arena_free) struct arena arena = {0};

    if (selection->query)
        buffer_printf(sql, " FROM (\n%s\n) waybill_source", selection->query);
    else
        buffer_printf(sql, " FROM %s", sql_table(db, &arena, &selection->table->name));
    if (selection->where)
        buffer_printf(sql, " WHERE (\n%s\n)", selection->where);
}

bool sql_refuse_several(struct error *err)
{
    error_put(err, ERROR_STATEMENT, "the SQL has a semicolon that may start a second statement");
    return error_hint(
        err,
        "Give one statement at a time, as \"steps\" does for a sql job. Pass text that holds a semicolon in \"params\".");
}

bool sql_describe(struct db *db, struct arena *arena, const char *query, struct params params,
                  struct description *description, struct error *err)
{
    *description = (struct description){.arena = arena};
    return db_run(db,
                  &(struct statement){
                      .sql = arena_printf(arena, "SELECT * FROM (\n%s\n) waybill_source LIMIT 0", query),
                      .params = params,
                      .verbatim = true,
                      .description = description},
                  err);
}

struct pager pager_start(const struct column_list *columns)
{
    int64_t row_bytes = VALUE_OVERHEAD;

    for (size_t i = 0; i < columns->count; i++) {
        const struct type *type = &columns->items[i]->type;
        bool varies = type->kind == TYPE_TEXT || type->kind == TYPE_BINARY || type->kind == TYPE_JSON ||
                      type->kind == TYPE_OTHER;

        row_bytes += VALUE_OVERHEAD + (!varies      ? 8
                                       : type->size ? MIN(type->size, UNBOUNDED_GUESS)
                                                    : UNBOUNDED_GUESS);
    }
    return (struct pager){.limit = MAX(PAGE_BYTES / row_bytes, 1)};
}

void pager_count(struct pager *pager, const struct value *row, size_t width)
{
    pager->rows++;
    for (size_t i = 0; i < width; i++)
        pager->bytes += VALUE_OVERHEAD + row[i].size;
}

bool pager_turn(struct pager *pager)
{
    if (pager->rows < pager->limit)
        return false;
    int64_t affordable = PAGE_BYTES * pager->rows / MAX(pager->bytes, 1);

    *pager = (struct pager){.limit = MAX(MIN(affordable, 8 * pager->limit), 1)};
    return true;
}
