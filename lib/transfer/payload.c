#include "transfer/payload.h"

#include "base/text.h"
#include "batch/convert.h"
#include "transfer/payload_json.h"

#define REJECTS_LIMIT 100000

static const struct key payload_keys[] = {
    {"source", SHAPE_OBJECT, true},        {"target", SHAPE_OBJECT, true},
    {"mode", SHAPE_TEXT, false},           {"key", SHAPE_LIST | SHAPE_TEXT, false},
    {"rename", SHAPE_OBJECT, false},       {"convert", SHAPE_OBJECT, false},
    {"new_columns", SHAPE_TEXT, false},    {"allow_empty", SHAPE_FLAG, false},
    {"max_rejects", SHAPE_INTEGER, false}, {"route", SHAPE_TEXT, false},
    {"cursor", SHAPE_UNSUPPORTED, false},  {"lookback", SHAPE_UNSUPPORTED, false},
    {"apply", SHAPE_UNSUPPORTED, false},   {0},
};

static const struct key source_keys[] = {
    {"connection", SHAPE_TEXT, true},     {"table", SHAPE_TEXT, false},
    {"columns", SHAPE_LIST, false},       {"where", SHAPE_TEXT, false},
    {"query", SHAPE_TEXT, false},         {"params", SHAPE_LIST, false},
    {"tables", SHAPE_UNSUPPORTED, false}, {0},
};

static const struct key target_keys[] = {
    {"connection", SHAPE_TEXT, true},
    {"table", SHAPE_TEXT, false},
    {"schema", SHAPE_TEXT, false},
    {0},
};

static const char *const mode_names[] = {"append", "upsert", "replace", "mirror", NULL};

const char *mode_name(enum mode mode)
{
    return mode_names[mode];
}

bool payload_matches_rows(const struct payload *payload)
{
    return payload->mode == MODE_UPSERT || payload->mode == MODE_MIRROR ||
           (payload->mode == MODE_REPLACE && payload->max_rejects);
}

/* Reads one part of a name, and returns what follows it, or NULL if its quotes are not closed. */
static const char *parse_part(const char *text, struct arena *arena, const char **part, bool *quoted)
{
    char close = (char)(*text == '[' ? ']' : *text);
    char *out = arena_text(arena, text);

    *part = out;
    if (!(*quoted = *text && strchr("\"`[", *text))) {
        out[strcspn(text, ".")] = '\0';
        return text + strlen(out);
    }
    for (text++; *text; *out++ = *text++)
        if (*text == close && *++text != close) {
            *out = '\0';
            return text;
        }
    return NULL;
}

bool table_name_parse(const char *text, struct arena *arena, struct table_name *name, struct error *err)
{
    const char *rest = parse_part(text, arena, &name->table, &name->quoted);

    name->schema = NULL;
    if (rest && *rest == '.') {
        name->schema = name->table;
        rest = parse_part(rest + 1, arena, &name->table, &name->quoted);
    }
    if (!rest || *rest || !*name->table || (name->schema && !*name->schema))
        return bad(err, "Write table or schema.table, with double quotes around a part that holds a dot.",
                   "\"%.200s\" is not a table's name", text);
    return true;
}

static bool parse_source(json_t *json, struct arena *arena, struct payload *payload, struct error *err)
{
    const char *table = member_text(json, "table");

    if (!check_keys(json, source_keys, "source.", err))
        return false;
    payload->source.connection = arena_text(arena, member_text(json, "connection"));
    payload->source.where = without_final_semicolon(member_text(json, "where"), arena);
    payload->source.query = without_final_semicolon(member_text(json, "query"), arena);
    if (!table == !payload->source.query)
        return bad(err, "Give exactly one of them.", "\"source\" has %s",
                   table ? "both \"table\" and \"query\"" : "neither \"table\" nor \"query\"");
    if (table && json_object_get(json, "params"))
        return bad(err, "Use \"query\" for SQL with parameters.",
                   "\"source.params\" does not go with \"table\"");
    if (!table && (payload->source.where || json_object_get(json, "columns")))
        return bad(err, "Put the columns and the condition in the query.",
                   "\"source.columns\" and \"source.where\" do not go with \"query\"");
    return (!table || table_name_parse(table, arena, &payload->source.table, err)) &&
           parse_names(json_object_get(json, "columns"), "source.columns", arena, &payload->source.columns,
                       err) &&
           parse_params(json_object_get(json, "params"), "source.", arena, &payload->source.params, err);
}

static bool parse_target(json_t *json, struct arena *arena, struct payload *payload, struct error *err)
{
    struct table_name *name = &payload->target.table;
    const char *table = member_text(json, "table");
    const char *schema = member_text(json, "schema");

    if (!check_keys(json, target_keys, "target.", err))
        return false;
    payload->target.connection = arena_text(arena, member_text(json, "connection"));
    name->table = payload->source.table.table;
    name->quoted = payload->source.table.quoted;
    if (table && !table_name_parse(table, arena, name, err))
        return false;
    if (!name->table)
        return bad(err, "Name the table that its rows should go to.", "a query needs \"target.table\"");
    if (schema && name->schema)
        return bad(err, "Remove one of them.", "both \"target.schema\" and \"target.table\" name a schema");
    if (schema)
        name->schema = arena_text(arena, schema);
    return true;
}

static bool parse_conversions(const json_t *json, struct arena *arena, struct column_option *option,
                              struct error *err)
{
    struct name_list names;

    if (!check_shape(json, SHAPE_TEXT | (json_is_array(json) ? SHAPE_LIST : 0), "convert.", option->column,
                     err) ||
        !parse_names(json, arena_printf(arena, "convert.%s", option->column), arena, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (!conversion_parse(names.names[i], &option->conversions, err))
            return false;
    return true;
}

static bool parse_options(json_t *json, struct arena *arena, struct payload *payload, struct error *err)
{
    json_t *const objects[] = {json_object_get(json, "rename"), json_object_get(json, "convert")};
    size_t count = json_object_size(objects[0]) + json_object_size(objects[1]);

    if (count > (size_t)2 * COLUMNS_LIMIT)
        return bad(err, "Name only the source's columns.",
                   "\"rename\" and \"convert\" have too many entries");
    payload->options = ARENA_NEW(arena, struct column_option, count);
    for (size_t i = 0; i < COUNT(objects); i++)
        for (void *at = json_object_iter(objects[i]); at; at = json_object_iter_next(objects[i], at)) {
            struct column_option *option = &payload->options[payload->option_count++];
            const json_t *value = json_object_iter_value(at);

            option->column = arena_text(arena, json_object_iter_key(at));
            option->new_name = i ? NULL : arena_text(arena, json_string_value(value));
            if (!(i ? parse_conversions(value, arena, option, err)
                    : check_shape(value, SHAPE_TEXT, "rename.", option->column, err)))
                return false;
        }
    return true;
}

static bool parse_settings(const json_t *json, struct payload *payload, struct error *err)
{
    int mode;
    int new_columns;
    int route;

    if (!parse_choice(json, "mode", mode_names, &mode, err) ||
        !parse_choice(json, "new_columns", (const char *const[]){"refuse", "add", "ignore", NULL},
                      &new_columns, err) ||
        !parse_choice(json, "route", (const char *const[]){"auto", "staged", NULL}, &route, err))
        return false;
    payload->mode = (enum mode)mode;
    payload->new_columns = (enum new_columns)new_columns;
    payload->always_stage = route;
    payload->allow_empty = member_flag(json, "allow_empty");
    payload->max_rejects = member_integer(json, "max_rejects");
    if (payload->max_rejects < 0 || payload->max_rejects > REJECTS_LIMIT)
        return bad(err, "Give a number in that range.", "\"max_rejects\" must be from 0 to %d",
                   REJECTS_LIMIT);
    return true;
}

bool payload_parse(const char *text, struct arena *arena, struct payload *payload, struct error *err)
{
    json_auto_t *json = NULL;

    *payload = (struct payload){.text = text};
    return payload_load(text, &json, err) && check_keys(json, payload_keys, "", err) &&
           parse_source(json_object_get(json, "source"), arena, payload, err) &&
           parse_target(json_object_get(json, "target"), arena, payload, err) &&
           parse_names(json_object_get(json, "key"), "key", arena, &payload->key, err) &&
           parse_options(json, arena, payload, err) && parse_settings(json, payload, err);
}
