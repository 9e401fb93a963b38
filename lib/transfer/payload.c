#include "transfer/payload.h"

#include <ctype.h>

#include "base/text.h"
#include "batch/convert.h"
#include "batch/number.h"

#define REJECTS_LIMIT 100000
#define PARAMS_LIMIT 10000
#define COLUMNS_LIMIT 4096

enum shape {
    SHAPE_TEXT = 1 << 0,
    SHAPE_LIST = 1 << 1,
    SHAPE_OBJECT = 1 << 2,
    SHAPE_FLAG = 1 << 3,
    SHAPE_INTEGER = 1 << 4,
    SHAPE_UNSUPPORTED = 1 << 5,
};

struct key {
    const char *name;
    unsigned shapes;
    bool required;
};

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

#define bad(err, cure, ...) (error_put(err, ERROR_PAYLOAD, __VA_ARGS__), error_hint(err, cure))

const char *mode_name(enum mode mode)
{
    return mode_names[mode];
}

bool payload_matches_rows(const struct payload *payload)
{
    return payload->mode == MODE_UPSERT || payload->mode == MODE_MIRROR ||
           (payload->mode == MODE_REPLACE && payload->max_rejects);
}

static unsigned shape_of(const json_t *json)
{
    return json_is_string(json)    ? SHAPE_TEXT
           : json_is_array(json)   ? SHAPE_LIST
           : json_is_object(json)  ? SHAPE_OBJECT
           : json_is_boolean(json) ? SHAPE_FLAG
           : json_is_integer(json) ? SHAPE_INTEGER
                                   : 0;
}

static const char *shape_words(unsigned shapes)
{
    return shapes & SHAPE_LIST      ? "an array"
           : shapes & SHAPE_TEXT    ? "a string"
           : shapes & SHAPE_OBJECT  ? "an object"
           : shapes & SHAPE_FLAG    ? "a boolean"
           : shapes & SHAPE_INTEGER ? "a whole number"
                                    : "a fraction or null";
}

static bool check_shape(const json_t *json, unsigned shapes, const char *path, const char *name,
                        struct error *err)
{
    if (shapes & SHAPE_UNSUPPORTED)
        return bad(err, "Remove it.", "\"%s%s\" is not supported by this version of Waybill", path, name);
    if (!(shape_of(json) & shapes)) {
        error_put(err, ERROR_PAYLOAD, "\"%s%.100s\" must be %s, but is %s", path, name, shape_words(shapes),
                  shape_words(shape_of(json)));
        return error_hint(err, "Write it as %s.", shape_words(shapes));
    }
    if (json_is_string(json) && !json_string_length(json))
        return bad(err, "Give it a value, or leave it out.", "\"%s%.100s\" is empty", path, name);
    return true;
}

static bool check_keys(json_t *object, const struct key *keys, const char *path, struct error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct nearest nearest = {.wanted = json_object_iter_key(at)};
        const struct key *key = keys;

        for (; key->name && strcmp(key->name, nearest.wanted) != 0; key++)
            nearest_offer(&nearest, key->name);
        if (!key->name) {
            error_put(err, ERROR_PAYLOAD, "unknown key \"%s%.100s\" in the payload", path, nearest.wanted);
            nearest_hint(&nearest, err);
            return false;
        }
        if (!check_shape(json_object_iter_value(at), key->shapes, path, key->name, err))
            return false;
    }
    for (const struct key *key = keys; key->name; key++)
        if (key->required && !json_object_get(object, key->name)) {
            error_put(err, ERROR_PAYLOAD, "the payload has no \"%s%s\"", path, key->name);
            return error_hint(err, "Add it, as %s.", shape_words(key->shapes));
        }
    return true;
}

static bool parse_choice(const json_t *object, const char *key, const char *const *choices, int *index,
                         struct error *err)
{
    AUTO(buffer_free) struct buffer all = {0};
    const char *word = member_text(object, key);

    for (*index = 0; word && choices[*index] && strcmp(word, choices[*index]) != 0; ++*index)
        buffer_printf(&all, "%s\"%s\"", separator(all.size, ", "), choices[*index]);
    if (choices[*index])
        return true;
    error_put(err, ERROR_PAYLOAD, "unknown %s \"%.100s\"", key, word);
    return error_hint(err, "Use one of %s.", buffer_text(&all));
}

/* A single string stands for a list of one. */
static bool parse_names(const json_t *json, const char *what, struct arena *arena, struct name_list *list,
                        struct error *err)
{
    list->count = json_is_string(json) ? 1 : json_array_size(json);
    if (json && (!list->count || list->count > COLUMNS_LIMIT))
        return bad(err, "Correct the list, or leave it out.", "\"%.100s\" must have 1 to %d names", what,
                   COLUMNS_LIMIT);
    list->names = ARENA_NEW(arena, const char *, list->count);
    for (size_t i = 0; i < list->count; i++) {
        const json_t *item = json_is_string(json) ? json : json_array_get(json, i);

        if (!check_shape(item, SHAPE_TEXT, what, arena_printf(arena, "[%zu]", i), err))
            return false;
        list->names[i] = arena_text(arena, json_string_value(item));
    }
    return true;
}

static bool parse_params(const json_t *json, bool spelt, struct arena *arena, struct params *params,
                         struct error *err)
{
    struct value *values = ARENA_NEW(arena, struct value, json_array_size(json));

    *params = (struct params){values, json_array_size(json)};
    if (params->count > PARAMS_LIMIT)
        return bad(err, "Put the values in a table, and join it.", "there are more than %d parameters",
                   PARAMS_LIMIT);
    for (size_t i = 0; i < params->count; i++) {
        const json_t *item = json_array_get(json, i);

        if (json_is_array(item) || json_is_object(item))
            return bad(err, "Give a string, a number, true, false or null.", "\"source.params[%zu]\" is %s",
                       i, shape_words(shape_of(item)));
        if (spelt && json_is_boolean(item)) {
            values[i] = value_text(json_is_true(item) ? "true" : "false");
            continue;
        }
        values[i] = json_is_integer(item)   ? value_integer(json_integer_value(item))
                    : json_is_boolean(item) ? value_integer(json_is_true(item))
                    : json_is_real(item)    ? value_real(json_real_value(item))
                                            : value_text(arena_text(arena, json_string_value(item)));
    }
    return true;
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

/* Whether only white space and comments follow. A quote might close a string that the semicolon is in. */
static bool ends_statement(const char *rest)
{
    for (; *rest; rest += text_starts(rest, "--") ? strcspn(rest, "\n'\"`") : 1)
        if (!text_starts(rest, "--") && *rest != ';' && !isspace((unsigned char)*rest))
            return false;
    return true;
}

/* People end a query as they would in a client. */
static const char *without_final_semicolon(const char *sql, struct arena *arena)
{
    char *copy = arena_text(arena, sql);
    char *last = copy ? strrchr(copy, ';') : NULL;

    if (last && ends_statement(last))
        for (*last = '\0'; last > copy && last[-1] == ';';)
            *--last = '\0';
    return copy;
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
           parse_params(json_object_get(json, "params"), false, arena, &payload->source.params, err) &&
           parse_params(json_object_get(json, "params"), true, arena, &payload->source.spelt_params, err);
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

/* jansson reads a fraction into a double without saying whether that lost digits. */
static bool check_numbers(const char *text, struct error *err)
{
    size_t size;
    const char *number = json_text_inexact_number(text, strlen(text), &size);

    return !number || bad(err, "Write it as a string, in quotes.", "the number %.*s would be rounded",
                          (int)(size < 60 ? size : 60), number);
}

bool payload_check_size(size_t size, struct error *err)
{
    return size <= PAYLOAD_SIZE_LIMIT ||
           bad(err, "A payload says which rows to move; keep the data itself in a table.",
               "the payload has %zu bytes, and the limit is 1 MiB", size);
}

bool payload_parse(const char *text, struct arena *arena, struct payload *payload, struct error *err)
{
    json_error_t problem;

    *payload = (struct payload){.text = text};
    if (!payload_check_size(strlen(text), err))
        return false;
    json_auto_t *json = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);

    if (!json) {
        error_put(err, ERROR_PAYLOAD, "the payload is not usable JSON: %s, at line %d, column %d",
                  problem.text, problem.line, problem.column);
        return error_hint(err, "%s",
                          json_error_code(&problem) == json_error_numeric_overflow
                              ? "Write the number as a string, in quotes."
                              : "Correct it there.");
    }
    return check_shape(json, SHAPE_OBJECT, "", "payload", err) && check_keys(json, payload_keys, "", err) &&
           check_numbers(text, err) && parse_source(json_object_get(json, "source"), arena, payload, err) &&
           parse_target(json_object_get(json, "target"), arena, payload, err) &&
           parse_names(json_object_get(json, "key"), "key", arena, &payload->key, err) &&
           parse_options(json, arena, payload, err) && parse_settings(json, payload, err);
}
