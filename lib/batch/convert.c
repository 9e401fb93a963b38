#include "batch/convert.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "batch/calendar.h"
#include "batch/fit.h"
#include "batch/number.h"

bool conversion_parse(const char *name, unsigned *conversions, struct error *err)
{
    static const char *const names[] = {"round", "truncate", "strip_nul", "trim", "null_if_invalid"};
    struct nearest nearest = {.wanted = name};

    for (size_t i = 0; i < COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            *conversions |= 1U << i;
            return true;
        }
        nearest_offer(&nearest, names[i]);
    }
    error_put(err, ERROR_PAYLOAD, "unknown conversion \"%.100s\"", name);
    nearest_hint(&nearest, err);
    return false;
}

static void shorten_text(struct buffer *text, const struct type *to)
{
    size_t end = 0;

    for (int64_t characters = 0; end < text->size && (!to->size || characters < to->size); characters++) {
        size_t next = end + 1;

        while (to->kind == TYPE_TEXT && next < text->size && (text->data[next] & 0xC0) == 0x80)
            next++;
        if (to->max_bytes && (int64_t)next > to->max_bytes)
            break;
        end = next;
    }
    text->size = end;
}

static void convert_text(struct value *value, const struct type *to, unsigned conversions, struct buffer *out)
{
    if (value_has_bytes(value)) {
        for (size_t i = 0; i < value->size; i++)
            if (value->bytes[i] || !(conversions & CONVERT_STRIP_NUL))
                buffer_add_byte(out, value->bytes[i]);
    } else {
        value_write(out, value);
    }
    if (conversions & CONVERT_TRUNCATE && (to->kind == TYPE_TEXT || to->kind == TYPE_BINARY))
        shorten_text(out, to);
    while (conversions & CONVERT_TRIM && out->size && out->data[out->size - 1] == ' ')
        out->size--;
    *value = value_of_buffer(value->form == VALUE_BYTES ? VALUE_BYTES : VALUE_TEXT, out);
}

/* Rounds half away from zero, or toward zero. */
static void write_to_scale(struct buffer *out, const struct decimal *decimal, int64_t scale, bool round)
{
    int64_t kept = decimal->point + scale;

    buffer_add_text(out, decimal->negative ? "-0" : "0");
    for (int64_t i = 0; i < kept; i++)
        buffer_add_byte(out, (char)('0' + decimal_digit(decimal, i)));
    if (round && decimal_digit(decimal, kept) >= 5) {
        char *digit = out->data + out->size - 1;

        for (; *digit == '9'; digit--)
            *digit = '0';
        ++*digit;
    }
    buffer_add_byte(out, 'e');
    integer_write(out, -scale);
}

static void convert_number(struct value *value, const struct type *to, bool round, struct buffer *out)
{
    AUTO(buffer_free) struct buffer written = {0};
    bool is_float = to->kind == TYPE_FLOAT || (to->kind == TYPE_DECIMAL && to->traits & TRAIT_LOOSE);
    struct decimal decimal;

    value_write(&written, value);
    if (!decimal_parse(buffer_text(&written), written.size, &decimal))
        return;
    if (!is_float || to->traits & TRAIT_SCALED) {
        write_to_scale(out, &decimal, to->scale, round);
        *value = value_of_buffer(VALUE_TEXT, out);
    } else if (round) {
        double real = to->kind == TYPE_FLOAT && to->size == 32 ? strtof(written.data, NULL)
                                                               : strtod(written.data, NULL);

        if (isfinite(real))
            *value = value_real(real == 0 ? 0 : real);
    }
}

static int64_t to_step(int64_t micros, const struct type *to, bool round)
{
    int64_t step = to->kind == TYPE_DATE ? MICROS_A_DAY : 1;

    for (int64_t places = to->scale; to->kind != TYPE_DATE && places < 6; places++)
        step *= 10;
    return (micros + (round ? (micros < 0 ? -step : step) / 2 : 0)) / step * step;
}

static void convert_time(struct value *value, const struct type *to, bool round)
{
    struct moment moment = {.micros = value->integer};

    if (value->form == VALUE_TIME ||
        (value->form == VALUE_TEXT && calendar_parse_time(value->bytes, value->size, &moment)))
        *value = value_number(
            VALUE_TIME, to_step(moment.micros + (round && moment.rounds_up && to->scale >= 6), to, round));
}

static void convert_moment(struct value *value, const struct type *to, bool round)
{
    struct moment moment;
    int64_t micros;

    if (value->form == VALUE_TIMESTAMP || value->form == VALUE_INSTANT)
        moment = calendar_split(value);
    else if (value->form != VALUE_TEXT || !calendar_parse(value->bytes, value->size, &moment))
        return;
    if (moment.impossible || (moment.offset && to->kind != TYPE_INSTANT) ||
        __builtin_mul_overflow(moment.days, MICROS_A_DAY, &micros))
        return;
    moment.micros = to_step(moment.micros + (round && moment.rounds_up && to->scale >= 6), to, round);
    if (!__builtin_add_overflow(micros, moment.micros - moment.offset * MICROS_A_SECOND, &micros))
        *value = value_number(moment.zoned ? VALUE_INSTANT : VALUE_TIMESTAMP, micros);
}

static void apply_conversions(struct value *value, const struct type *to, unsigned conversions,
                              struct buffer *out)
{
    bool round = conversions & CONVERT_ROUND;
    bool shorten = conversions & (CONVERT_ROUND | CONVERT_TRUNCATE);

    switch (to->kind) {
    case TYPE_INTEGER:
    case TYPE_DECIMAL:
    case TYPE_FLOAT:
        if (shorten)
            convert_number(value, to, round, out);
        break;
    case TYPE_TIME:
        if (shorten)
            convert_time(value, to, round);
        break;
    case TYPE_DATE:
    case TYPE_TIMESTAMP:
    case TYPE_INSTANT:
        if (shorten)
            convert_moment(value, to, round);
        break;
    default:
        convert_text(value, to, conversions, out);
    }
}

bool value_convert(struct value *value, const struct type *from, const struct column *to,
                   unsigned conversions, struct buffer *scratch, struct error *err)
{
    const struct value original = *value;

    if (value_fit(value, from, to, scratch, err))
        return true;
    if (!conversions || original.form == VALUE_NULL)
        return false;

    AUTO(buffer_free) struct buffer converted = {0};
    AUTO(buffer_free) struct buffer fitted = {0};

    *value = original;
    apply_conversions(value, &to->type, conversions, &converted);
    if (!value_fit(value, from, to, &fitted, err)) {
        *value = (struct value){0};
        return conversions & CONVERT_NULL_IF_INVALID && !to->not_null;
    }
    if (value_has_bytes(value)) {
        scratch->size = 0;
        buffer_add(scratch, value->bytes, value->size);
        *value = value_of_buffer(value->form, scratch);
    }
    return true;
}
