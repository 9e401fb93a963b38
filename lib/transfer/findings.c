#include "transfer/findings.h"

#include <sys/param.h>

#include "batch/row.h"
#include "transfer/result.h"

static int compare_values(const struct value *left, const struct value *right)
{
    if (left->form != right->form)
        return (int)left->form - (int)right->form;
    if (left->form == VALUE_REAL)
        return (left->real > right->real) - (left->real < right->real);
    if (!value_has_bytes(left))
        return (left->integer > right->integer) - (left->integer < right->integer);

    int order = memcmp(left->bytes, right->bytes, MIN(left->size, right->size));
    return order ? order : (int)left->size - (int)right->size;
}

static bool is_before(const struct buffer *key, const struct buffer *other)
{
    struct row_reader readers[] = {{key->data, key->data + key->size},
                                   {other->data, other->data + other->size}};
    int order = 0;

    for (struct value left, right;
         !order && row_decode(&readers[0], &left, 1) && row_decode(&readers[1], &right, 1);)
        order = compare_values(&left, &right);
    return order < 0;
}

void findings_add(struct findings *findings, enum finding_kind kind, int64_t rows, const struct buffer *key)
{
    struct buffer *keys = findings->first_keys[kind];
    size_t place = FINDINGS_SHOWN;

    findings->counts[kind] += rows;
    while (rows && key && place && (!keys[place - 1].size || is_before(key, &keys[place - 1])))
        place--;
    if (place == FINDINGS_SHOWN)
        return;

    struct buffer spare = keys[FINDINGS_SHOWN - 1];
    memmove(keys + place + 1, keys + place, (FINDINGS_SHOWN - 1 - place) * sizeof(*keys));
    spare.size = 0;
    buffer_add(&spare, key->data, key->size);
    keys[place] = spare;
}

static json_t *key_to_json(const struct column_list *columns, const struct buffer *key)
{
    struct row_reader reader = {key->data, key->data + key->size};
    json_t *json = json_object();
    struct value value;

    for (size_t i = 0; row_decode(&reader, &value, 1); i++)
        json_object_set_new(json, columns->items[i]->name, value_to_json(value));
    return json;
}

json_t *findings_to_json(const struct findings *findings)
{
    static const char *const names[] = {"equal", "different", "only_in_source", "only_in_target"};
    json_t *json = json_object();
    json_t *first = json_object();

    for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
        json_auto_t *keys = json_array();

        json_object_set_new(json, names[kind], json_integer(findings->counts[kind]));
        for (size_t i = 0; i < FINDINGS_SHOWN && findings->first_keys[kind][i].size; i++)
            json_array_append_new(keys, key_to_json(&findings->key, &findings->first_keys[kind][i]));
        if (kind != FINDING_EQUAL)
            json_object_set(first, names[kind], keys);
    }
    json_object_set_new(json, "first_keys", first);
    return json;
}

void findings_free(struct findings *findings)
{
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        for (size_t i = 0; i < FINDINGS_SHOWN; i++)
            buffer_free(&findings->first_keys[kind][i]);
}
