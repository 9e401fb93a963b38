#include "batch/fit.h"

#include "batch/fitting.h"
#include "batch/number.h"

void fit_write_out(const struct fit *fit)
{
    struct value *value = fit->value;

    if (value_has_bytes(value))
        return;
    if (value->form == VALUE_REAL && fit->from->kind == TYPE_FLOAT && fit->from->size == 32)
        float_write(fit->scratch, (float)value->real);
    else if (value->form == VALUE_INTEGER && fit->from->kind == TYPE_BOOLEAN &&
             !has(fit->from, TRAIT_LOOSE) && (fit->to->kind == TYPE_TEXT || fit->to->kind == TYPE_JSON))
        buffer_add_text(fit->scratch, value->integer ? "true" : "false");
    else
        value_write(fit->scratch, value);
    *value = value_of_buffer(VALUE_TEXT, fit->scratch);
}

static bool looks_like_number(const struct value *text)
{
    const char *start = text->bytes;
    const char *end = start + text->size;
    struct decimal decimal;

    while (start < end && strchr(" \t\n\v\f\r", *start))
        start++;
    while (start < end && strchr(" \t\n\v\f\r", end[-1]))
        end--;
    return decimal_parse(start, (size_t)(end - start), &decimal);
}

static bool fit_any(const struct fit *fit)
{
    struct value *value = fit->value;
    bool is_number = fit->from->kind == TYPE_DECIMAL || fit->from->kind == TYPE_INTEGER;

    if (value->form == VALUE_REAL)
        return fit_check_special(fit, value->real);
    if (value->form != VALUE_TEXT || !has(fit->to, TRAIT_READS_NUMBERS) || !looks_like_number(value))
        return true;
    if (is_number)
        return fit_decimal(fit);
    return refuse(fit, "Declare the target column as TEXT, then retry the job.",
                  "would turn this text into a number");
}

/* Whether a loose column would store the value untouched, though it may not be of the preferred type. */
static bool loose_keeps(const struct type *to, const struct value *value)
{
    switch (value->form) {
    case VALUE_INTEGER:
        return to->kind != TYPE_TEXT && to->kind != TYPE_FLOAT;
    case VALUE_REAL:
        return to->kind != TYPE_TEXT;
    case VALUE_TEXT:
        return !has(to, TRAIT_READS_NUMBERS) || !looks_like_number(value);
    default:
        return true;
    }
}

bool value_fit(struct value *value, const struct type *from, const struct column *to, struct buffer *scratch,
               struct error *err)
{
    static bool (*const by_kind[])(const struct fit *) = {
        [TYPE_BOOLEAN] = fit_boolean, [TYPE_INTEGER] = fit_integer,  [TYPE_DECIMAL] = fit_decimal,
        [TYPE_FLOAT] = fit_float,     [TYPE_TEXT] = fit_text,        [TYPE_BINARY] = fit_binary,
        [TYPE_BITS] = fit_bits,       [TYPE_DATE] = fit_moment,      [TYPE_TIME] = fit_time,
        [TYPE_INSTANT] = fit_moment,  [TYPE_TIMESTAMP] = fit_moment, [TYPE_UUID] = fit_uuid,
        [TYPE_JSON] = fit_json,       [TYPE_OTHER] = fit_text,       [TYPE_ANY] = fit_any,
    };
    const struct fit fit = {value, from, &to->type, scratch, err};

    if (value->form == VALUE_NULL)
        return !to->not_null ||
               refuse(&fit, "Correct the row, or let the target column hold NULL, then retry the job.",
                      "cannot be NULL");
    if (has(from, TRAIT_LEGACY) && value->size && *value->bytes == VALUE_UNMAPPED)
        return refuse(&fit, "Correct the row, or select the column as binary in a source query.",
                      "cannot be given a character that has no form in Unicode");
    if (from->traits & to->type.traits & TRAIT_LOOSE && loose_keeps(&to->type, value))
        return true;
    scratch->size = 0;
    return by_kind[to->type.kind](&fit);
}
