#include "batch/fit.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <strings.h>
#include <sys/param.h>

#include "base/text.h"
#include "batch/calendar.h"
#include "batch/charset.h"
#include "batch/number.h"

#define WIDEN "Widen the target column or correct the row, then retry the job."
#define CORRECT "Correct the row, or convert the value in a source query, then retry the job."

struct fit {
    struct value *value;
    const struct type *from;
    const struct type *to;
    struct buffer *scratch;
    struct error *err;
};

#define refuse(fit, cure, ...) (error_put((fit)->err, ERROR_VALUE, __VA_ARGS__), error_hint((fit)->err, cure))

static bool has(const struct type *type, enum type_trait trait)
{
    return type->traits & trait;
}

static bool is_word(const struct value *value, const char *word)
{
    return value->form == VALUE_TEXT && value->size == strlen(word) &&
           strncasecmp(value->bytes, word, value->size) == 0;
}

/* Rewrites anything that has no bytes of its own as text. */
static void write_out(const struct fit *fit)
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

/* A bit string used as a number is that number in binary. */
static void bits_to_digits(const struct fit *fit)
{
    struct value *value = fit->value;
    uint64_t number = 0;

    if (value->size > 64) {
        *value = value_text("");
        return;
    }
    for (size_t i = 0; i < value->size; i++)
        number = number << 1 | (value->bytes[i] == '1');
    buffer_printf(fit->scratch, "%" PRIu64, number);
    *value = value_of_buffer(VALUE_TEXT, fit->scratch);
}

static bool read_decimal(const struct fit *fit, struct decimal *decimal)
{
    struct value *value = fit->value;

    if (fit->from->kind == TYPE_BITS && value->form == VALUE_TEXT)
        bits_to_digits(fit);
    /* A large float's shortest form ends in zeros that its value does not have. */
    if (value->form == VALUE_REAL && fit->to->kind == TYPE_INTEGER && value->real == rint(value->real)) {
        buffer_printf(fit->scratch, "%.0f", value->real);
        *value = value_of_buffer(VALUE_TEXT, fit->scratch);
    }
    write_out(fit);
    if (value->form != VALUE_TEXT || !decimal_parse(value->bytes, value->size, decimal))
        return refuse(fit, CORRECT, "takes only numbers");
    return true;
}

/* Writes the decimal out afresh. It may itself lie in the scratch buffer, which must then not move. */
static void store_decimal(const struct fit *fit, struct decimal *decimal, int64_t scale)
{
    struct buffer *scratch = fit->scratch;
    size_t start = scratch->size;
    ptrdiff_t offset = start ? decimal->digits - scratch->data : 0;

    buffer_reserve(scratch, (size_t)(MAX(decimal->point, 1) + scale + 2));
    if (start)
        decimal->digits = scratch->data + offset;
    decimal_write(scratch, decimal, scale);
    *fit->value = value_slice(VALUE_TEXT, scratch->data + start, scratch->size - start);
}

static bool fit_integer(const struct fit *fit)
{
    const struct type *to = fit->to;
    int64_t integer = fit->value->integer;
    bool fits_64_bits = true;

    if (fit->value->form != VALUE_INTEGER) {
        struct decimal decimal;
        uint64_t magnitude;

        if (!read_decimal(fit, &decimal))
            return false;
        if (decimal_scale(&decimal) > 0)
            return refuse(fit, WIDEN, "takes only whole numbers");
        fits_64_bits = decimal_to_integer(&decimal, &integer);
        if (!fits_64_bits && to->size == 64 && has(to, TRAIT_UNSIGNED) && !decimal.negative &&
            decimal_magnitude(&decimal, &magnitude)) {
            store_decimal(fit, &decimal, 0);
            return true;
        }
    }
    if (!fits_64_bits || ((integer < to->min || integer > to->max) && !(has(to, TRAIT_YEAR) && integer == 0)))
        return refuse(fit, WIDEN, "has no room for a number of this size or sign");
    *fit->value = value_integer(integer);
    return true;
}

static bool fit_boolean(const struct fit *fit)
{
    struct value *value = fit->value;
    struct decimal decimal;
    int64_t integer = value->integer;

    if (is_word(value, "true") || is_word(value, "t"))
        integer = 1;
    else if (is_word(value, "false") || is_word(value, "f"))
        integer = 0;
    else if (value->form != VALUE_INTEGER &&
             (!read_decimal(fit, &decimal) || !decimal_to_integer(&decimal, &integer)))
        integer = -1;
    if (integer != 0 && integer != 1)
        return refuse(fit, CORRECT, "takes only true, false, 1 and 0");
    *value = value_integer(integer);
    return true;
}

static bool read_special(const struct value *value, double *real)
{
    if (value->form == VALUE_REAL) {
        *real = value->real;
        return !isfinite(*real);
    }
    return value->form == VALUE_TEXT && real_parse_special(value->bytes, value->size, real);
}

static bool check_special(const struct fit *fit, double real)
{
    if (isnan(real) && !has(fit->to, TRAIT_NAN))
        return refuse(fit, CORRECT, "cannot hold NaN");
    if (isinf(real) && !has(fit->to, TRAIT_INFINITY))
        return refuse(fit, CORRECT, "cannot hold an infinity");
    if (real == 0 && signbit(real) && !has(fit->to, TRAIT_SIGNED_ZERO))
        return refuse(fit, CORRECT, "cannot hold a negative zero");
    return true;
}

/* A decimal goes into a float only if the float reads back as the same decimal. */
static bool decimal_to_real(const struct fit *fit, const struct decimal *decimal, bool single, double *real)
{
    AUTO(buffer_free) struct buffer back = {0};
    struct decimal read_back;
    int64_t integer;

    if (real_parse(fit->value->bytes, fit->value->size, single, real) && isfinite(*real)) {
        if (decimal_to_integer(decimal, &integer))
            return (*real < 0x1p63 && (int64_t)*real == integer) ||
                   refuse(fit, WIDEN, "would round this number");
        if (decimal->count <= (single ? 6 : 15) && decimal->point > -30)
            return true;
        if (single)
            float_write(&back, (float)*real);
        else
            real_write(&back, *real);
        if (decimal_parse(back.data, back.size, &read_back) && decimal_equal(decimal, &read_back))
            return true;
    }
    return refuse(fit, WIDEN, "would round this number");
}

static bool check_scale(const struct fit *fit, const struct decimal *decimal)
{
    if (decimal_scale(decimal) > fit->to->scale)
        return refuse(fit, WIDEN, "holds %" PRId64 " decimal places, and the value has %" PRId64,
                      fit->to->scale, decimal_scale(decimal));
    return true;
}

static bool fit_float(const struct fit *fit)
{
    struct value *value = fit->value;
    bool single = fit->to->size == 32;
    struct decimal decimal;
    double real = value->real;

    if (value->form != VALUE_REAL && !read_special(value, &real) &&
        (!read_decimal(fit, &decimal) || !decimal_to_real(fit, &decimal, single, &real)))
        return false;
    if (single && !isnan(real) && (double)(float)real != real)
        return refuse(fit, WIDEN, "is a 32-bit float, and would round this number");
    if (!check_special(fit, real))
        return false;
    if (has(fit->to, TRAIT_NORMAL) && real != 0 && fabs(real) < (single ? FLT_MIN : DBL_MIN))
        return refuse(fit, WIDEN, "cannot hold a number so near to zero");
    if (real < 0 && has(fit->to, TRAIT_UNSIGNED))
        return refuse(fit, WIDEN, "cannot hold a negative number");
    if (has(fit->to, TRAIT_SCALED) && (!read_decimal(fit, &decimal) || !check_scale(fit, &decimal)))
        return false;
    *value = value_real(real);
    return true;
}

/* A loose decimal column stores a 64-bit integer or a float, whatever its declaration says. */
static bool fit_loose_decimal(const struct fit *fit, const struct decimal *decimal)
{
    int64_t integer;
    double real;

    if (decimal_to_integer(decimal, &integer))
        *fit->value = value_integer(integer);
    else if (decimal_to_real(fit, decimal, false, &real))
        *fit->value = value_real(real);
    else
        return error_hint(fit->err,
                          "Declare the target column as TEXT to keep every digit, then retry the job.");
    return true;
}

static bool fit_decimal(const struct fit *fit)
{
    const struct type *to = fit->to;
    struct decimal decimal;
    double special;

    if (read_special(fit->value, &special)) {
        *fit->value = value_real(special);
        if (!has(to, TRAIT_LOOSE))
            write_out(fit);
        return check_special(fit, special);
    }
    if (has(to, TRAIT_LOOSE) && fit->value->form == VALUE_REAL)
        return check_special(fit, fit->value->real);
    if (!read_decimal(fit, &decimal))
        return false;
    if (has(to, TRAIT_LOOSE))
        return fit_loose_decimal(fit, &decimal);
    if (to->size && !check_scale(fit, &decimal))
        return false;
    if (decimal.count && decimal.point > (to->size ? to->size - to->scale : to->max))
        return refuse(fit, WIDEN, "has no room for %" PRId64 " digits before the point", decimal.point);
    if (!to->size && decimal.written_scale > to->scale)
        return refuse(fit, CORRECT, "holds %" PRId64 " decimal places at most", to->scale);
    if (to->digits && decimal.count + (has(to, TRAIT_PAIRS) && decimal.point % 2) > to->digits)
        return refuse(fit, WIDEN, "would round a number of %" PRId64 " significant digits", decimal.count);
    if (decimal.negative && has(to, TRAIT_UNSIGNED))
        return refuse(fit, WIDEN, "cannot hold a negative number");
    store_decimal(fit, &decimal, to->size ? MAX(to->scale, 0) : decimal.written_scale);
    return true;
}

static bool is_label(const char *label, const char *text, size_t size)
{
    return strlen(label) == size && memcmp(label, text, size) == 0;
}

static size_t find_member(const struct name_list *members, size_t from, const char *text, size_t size)
{
    while (from < members->count && !is_label(members->names[from], text, size))
        from++;
    return from;
}

static bool check_members(const struct fit *fit)
{
    const struct name_list *members = &fit->to->members;
    const char *at = fit->value->bytes;
    const char *end = at + fit->value->size;

    if (!has(fit->to, TRAIT_SET))
        return find_member(members, 0, at, fit->value->size) < members->count ||
               refuse(fit, WIDEN, "has no such label");
    for (size_t next = 0; at < end || (at == end && next); next++) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        size_t size = (size_t)((comma ? comma : end) - at);

        if ((next = find_member(members, next, at, size)) == members->count)
            return refuse(fit, WIDEN, "takes only its own labels, once each and in their declared order");
        if (!comma)
            break;
        at = comma + 1;
    }
    return true;
}

static bool check_trailing_spaces(const struct fit *fit, size_t *characters)
{
    struct value *value = fit->value;

    if (!fit->to->size || !(fit->to->traits & (TRAIT_PADS | TRAIT_TRIMS)))
        return true;
    bool blank = value->size;

    /* Between two fixed-width columns, padding is not part of the value. */
    for (; has(fit->from, TRAIT_PADS) && value->size && value->bytes[value->size - 1] == ' '; value->size--)
        --*characters;
    if (blank && !value->size && has(fit->to, TRAIT_NO_EMPTY)) {
        value->size = 1;
        return true;
    }
    if (value->size && value->bytes[value->size - 1] == ' ' &&
        (has(fit->to, TRAIT_TRIMS) || (int64_t)*characters < fit->to->size))
        return refuse(fit, "Make the target column a VARCHAR, or trim the value in a source query.",
                      "has a fixed width, and would lose the value's trailing spaces");
    return true;
}

static bool has_finer_than_micros(const struct value *text)
{
    for (size_t i = 0, place = 0; i < text->size; i++) {
        char character = text->bytes[i];

        place = character == '.' ? 1 : place && character >= '0' && character <= '9' ? place + 1 : 0;
        if (place > 7 && character != '0')
            return true;
    }
    return false;
}

static bool check_not_empty(const struct fit *fit)
{
    return fit->value->size || !has(fit->to, TRAIT_NO_EMPTY) ||
           refuse(fit, "To allow that, give the column the conversion \"empty_to_null\" in \"convert\".",
                  "would turn an empty value into NULL");
}

static bool fit_text(const struct fit *fit)
{
    const struct type *to = fit->to;
    struct value *value = fit->value;
    struct utf8_measure measure;

    write_out(fit);
    if (!utf8_measure(value->bytes, value->size, &measure))
        return refuse(fit, "Make the target column binary, or correct the row, then retry the job.",
                      "takes only text, and the value is not valid UTF-8");
    value->form = VALUE_TEXT;
    if (measure.has_nul && has(to, TRAIT_NO_NUL))
        return refuse(fit, CORRECT, "cannot hold the NUL character");
    if (has(to, TRAIT_MICROSECONDS) && has_finer_than_micros(value))
        return refuse(fit, CORRECT, "holds 6 decimal places of a second, and the value has more");
    if (has(to, TRAIT_LOOSE))
        return true;
    if (!check_not_empty(fit) || !check_trailing_spaces(fit, &measure.characters))
        return false;
    int64_t bytes = measure.widest > 1 ? charset_size(to->charset, value->bytes, value->size) : value->size;

    if (bytes < 0 || (to->widest_character && measure.widest > to->widest_character))
        return refuse(fit, "Give the target column a character set that covers all of Unicode.",
                      "has a character set that lacks one of the value's characters");
    for (size_t i = 0; measure.widest == 4 && has(to, TRAIT_UTF16) && i < value->size; i++)
        measure.characters += (unsigned char)value->bytes[i] >= 0xF0;
    if (to->size && (int64_t)measure.characters > to->size)
        return refuse(fit, WIDEN, "holds %" PRId64 " %s, and the value has %zu", to->size,
                      has(to, TRAIT_UTF16) ? "UTF-16 units" : "characters", measure.characters);
    if (to->max_bytes && bytes > to->max_bytes)
        return refuse(fit, WIDEN, "holds %" PRId64 " bytes, and the value has %" PRId64, to->max_bytes,
                      bytes);
    return !to->members.count || check_members(fit);
}

static bool check_length(const struct fit *fit, const char *units)
{
    const struct type *to = fit->to;
    int64_t size = fit->value->size;

    if (to->size && (size > to->size || (size < to->size && has(to, TRAIT_PADS))))
        return refuse(fit, WIDEN, "holds %s%" PRId64 " %s, and the value has %" PRId64,
                      has(to, TRAIT_PADS) ? "exactly " : "", to->size, units, size);
    return true;
}

static bool fit_binary(const struct fit *fit)
{
    struct value *value = fit->value;

    if (!value_has_bytes(value))
        return refuse(fit, CORRECT, "takes only binary or text");
    if (fit->from->kind == TYPE_UUID && fit->to->size == 16 &&
        uuid_decode(fit->scratch, value->bytes, value->size))
        *value = value_of_buffer(VALUE_BYTES, fit->scratch);
    value->form = VALUE_BYTES;
    return check_not_empty(fit) && check_length(fit, "bytes");
}

static bool fit_uuid(const struct fit *fit)
{
    struct value *value = fit->value;
    char bytes[16];

    if (value->form == VALUE_BYTES && value->size == sizeof(bytes))
        memcpy(bytes, value->bytes, sizeof(bytes));
    else if (value->form == VALUE_TEXT && uuid_decode(fit->scratch, value->bytes, value->size))
        memcpy(bytes, fit->scratch->data, sizeof(bytes));
    else
        return refuse(fit, CORRECT, "takes only UUIDs");
    fit->scratch->size = 0;
    uuid_write(fit->scratch, bytes);
    *value = value_of_buffer(VALUE_TEXT, fit->scratch);
    return true;
}

static bool fit_bits(const struct fit *fit)
{
    struct value *value = fit->value;
    int64_t width = fit->to->size;

    if (value->form == VALUE_INTEGER || fit->from->kind == TYPE_DECIMAL || fit->from->kind == TYPE_INTEGER) {
        struct decimal decimal;
        int64_t integer;

        if (!read_decimal(fit, &decimal))
            return false;
        fit->scratch->size = 0;
        if (!decimal_to_integer(&decimal, &integer) || integer < 0 || !width ||
            (width < 63 && integer >> width))
            return refuse(fit, WIDEN, "has no room for a number of this size or sign");
        for (int64_t bit = width - 1; bit >= 0; bit--)
            buffer_add_byte(fit->scratch, bit < 63 && integer >> bit & 1 ? '1' : '0');
        *value = value_of_buffer(VALUE_TEXT, fit->scratch);
    }
    bool valid = value->form == VALUE_TEXT;

    for (size_t i = 0; valid && i < value->size; i++)
        valid = value->bytes[i] == '0' || value->bytes[i] == '1';
    return valid ? check_length(fit, "bits") : refuse(fit, CORRECT, "takes only strings of 0 and 1");
}

static bool check_fraction(const struct fit *fit, const struct moment *moment)
{
    static const int64_t steps[] = {1000000, 100000, 10000, 1000, 100, 10, 1};

    int64_t scale = fit->to->scale;

    if (moment->finer_than_nanos || (scale < 6 && moment->micros % steps[scale]) ||
        (scale < 9 && moment->nanos % (scale <= 6 ? 1000 : steps[scale - 3])))
        return refuse(fit, WIDEN, "holds %" PRId64 " decimal places of a second, and the value has more",
                      scale);
    if (has(fit->to, TRAIT_MINUTES) && moment->micros % (60 * MICROS_A_SECOND))
        return refuse(fit, WIDEN, "holds only whole minutes");
    if (has(fit->to, TRAIT_TICKS) && !strchr("037", (int)('0' + moment->micros / 1000 % 10)))
        return refuse(fit, WIDEN, "would round the value to milliseconds that end in 0, 3 or 7");
    return true;
}

static bool fit_time(const struct fit *fit)
{
    struct value *value = fit->value;
    struct moment moment;

    if (!calendar_read(value, TYPE_TIME, &moment))
        return refuse(fit, CORRECT, "takes only times, such as 23:59:59");
    if (moment.micros < fit->to->min || moment.micros > fit->to->max)
        return refuse(fit, WIDEN, "has no room for this time");
    if (!moment.nanos)
        *value = value_number(VALUE_TIME, moment.micros);
    return check_fraction(fit, &moment);
}

static bool read_moment(const struct fit *fit, struct moment *moment)
{
    if (!calendar_read(fit->value, fit->to->kind, moment))
        return refuse(fit, CORRECT,
                      "takes only dates and times in ISO 8601 form, such as 2027-01-31 23:59:59");
    if (moment->impossible && (!has(fit->to, TRAIT_ZERO_DATES) || moment->zoned))
        return refuse(fit, CORRECT, "cannot hold a date that is not on the calendar");
    if (has(fit->to, TRAIT_JULIAN) && moment->days > calendar_days(1582, 10, 4) &&
        moment->days < calendar_days(1582, 10, 15))
        return refuse(fit, CORRECT, "has a calendar that goes from 1582-10-04 to 1582-10-15");
    if (moment->offset % 60 && (moment->nanos || has(fit->to, TRAIT_OFFSET)))
        return refuse(fit, CORRECT, "takes only offsets of whole minutes");
    if (moment->offset && fit->to->kind != TYPE_INSTANT)
        return refuse(fit, "Give the target column a time zone, or convert the value in a source query.",
                      "has no time zone, and would lose the value's offset");
    if (moment->micros && fit->to->kind == TYPE_DATE)
        return refuse(fit, WIDEN, "holds only a date, and the value has a time of day");
    return check_fraction(fit, moment);
}

static bool fit_moment(const struct fit *fit)
{
    const struct type *to = fit->to;
    struct moment moment;

    if (!read_moment(fit, &moment))
        return false;
    if (moment.impossible)
        return true;
    enum value_form form = to->kind == TYPE_DATE                  ? VALUE_DATE
                           : moment.zoned && has(to, TRAIT_LOOSE) ? VALUE_INSTANT
                                                                  : VALUE_TIMESTAMP;

    const struct value written = *fit->value;

    *fit->value = value_number(form, moment.days);
    if (calendar_infinite(moment.days))
        return has(to, TRAIT_INFINITY) || refuse(fit, CORRECT, "cannot hold an infinity");
    moment.micros -= moment.offset * MICROS_A_SECOND;
    int64_t day = moment.days + (moment.micros >= MICROS_A_DAY) - (moment.micros < 0);

    if (day < to->min || day > to->max)
        return refuse(fit, WIDEN, "has no room for this date");
    if (moment.nanos || (moment.offset && has(to, TRAIT_OFFSET)))
        *fit->value = written;
    else if (form != VALUE_DATE)
        fit->value->integer = moment.days * MICROS_A_DAY + moment.micros;
    return true;
}

static bool fit_json(const struct fit *fit)
{
    json_error_t problem;

    if (!fit_text(fit))
        return false;
    if (has(fit->to, TRAIT_DOUBLES) &&
        json_text_inexact_number(fit->value->bytes, fit->value->size, &(size_t){0}))
        return refuse(fit, "Make the target column text, or correct the row.",
                      "would round a number in the value");
    if (!has(fit->to, TRAIT_UNIQUE_KEYS) || has(fit->from, TRAIT_UNIQUE_KEYS))
        return true;
    json_auto_t *json =
        json_loadb(fit->value->bytes, fit->value->size,
                   JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &problem);

    if (json)
        return true;
    if (json_error_code(&problem) == json_error_duplicate_key)
        return refuse(fit, "Make the target column json or text, or correct the row.",
                      "would keep only one of a repeated key's values");
    return refuse(fit, CORRECT, "takes only JSON: %s", problem.text);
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
        return check_special(fit, value->real);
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
