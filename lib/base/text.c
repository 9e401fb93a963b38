#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/param.h>
#include <xxhash.h>

void text_copy(char *destination, size_t capacity, const char *text)
{
    size_t size = MIN(strlen(text), capacity - 1);

    memmove(destination, text, size);
    destination[size] = '\0';
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t size = strlen(text); size && isspace((unsigned char)text[size - 1]); size--)
        text[size - 1] = '\0';
    return text;
}

char *text_lower(char *text)
{
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return text;
}

bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_check_saved(struct buffer *file, struct error *err)
{
    if (strlen(buffer_text(file)) == file->size)
        return true;
    error_put(err, ERROR_CONFIG, "the file holds NUL bytes, as UTF-16 does");
    return error_hint(err, "Save the file as UTF-8.");
}

const char *text_after_bom(const char *text)
{
    return text_starts(text, "\xEF\xBB\xBF") ? text + 3 : text;
}

/* Levenshtein distance between the names' beginnings, ignoring case. */
static size_t edit_distance(const char *left, const char *right)
{
    enum {
        COMPARED = 64
    };
    size_t width = strnlen(right, COMPARED);
    size_t row[COMPARED + 1];

    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < COMPARED && left[i]; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < width; j++) {
            size_t replace = diagonal + (tolower((unsigned char)left[i]) != tolower((unsigned char)right[j]));

            diagonal = row[j + 1];
            row[j + 1] = MIN(replace, MIN(row[j], diagonal) + 1);
        }
    }
    return row[width];
}

void nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t distance = edit_distance(nearest->wanted, candidate);

    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

void nearest_hint(const struct nearest *nearest, struct error *err)
{
    if (nearest->best)
        error_put_hint(err, "Did you mean \"%s\"?", nearest->best);
}

/* The length of the character at `at`, or 0 if RFC 3629 forbids it. glibc's decoder admits too much. */
static size_t utf8_step(const unsigned char *at, size_t left)
{
    if (at[0] < 0x80)
        return 1;
    size_t size = at[0] < 0xC2 || at[0] > 0xF4 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    unsigned low = at[0] == 0xE0 ? 0xA0 : at[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = at[0] == 0xED ? 0x9F : at[0] == 0xF4 ? 0x8F : 0xBF;

    if (!size || size > left || at[1] < low || at[1] > high)
        return 0;
    for (size_t i = 2; i < size; i++)
        if ((at[i] & 0xC0) != 0x80)
            return 0;
    return size;
}

bool utf8_measure(const char *bytes, size_t size, struct utf8_measure *measure)
{
    const uint64_t ones = 0x0101010101010101;
    struct utf8_measure found = {.characters = size, .widest = 1};

    for (size_t at = 0; at < size;) {
        uint64_t word;

        if (size - at >= sizeof(word)) {
            memcpy(&word, bytes + at, sizeof(word));
            /* Eight ASCII characters, none of them NUL. */
            if (!((word | (word - ones)) & ones << 7)) {
                at += sizeof(word);
                continue;
            }
        }
        size_t step = utf8_step((const unsigned char *)bytes + at, size - at);

        if (!step)
            return false;
        found.has_nul |= !bytes[at];
        found.characters -= step - 1;
        found.widest = MAX(found.widest, step);
        at += step;
    }
    *measure = found;
    return true;
}

void utf8_repair(char *text)
{
    for (size_t size = strlen(text), at = 0; at < size;) {
        size_t step = utf8_step((unsigned char *)text + at, size - at);

        if (step)
            at += step;
        else
            text[at++] = '?';
    }
}

void hex_add(struct buffer *buffer, const void *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    const unsigned char *in = bytes;
    char *out = buffer_reserve(buffer, 2 * size);

    for (size_t i = 0; i < size; i++) {
        out[2 * i] = digits[in[i] >> 4];
        out[2 * i + 1] = digits[in[i] & 15];
    }
    buffer->size += 2 * size;
}

static int hex_digit(char digit)
{
    int letter = digit | 0x20;

    return digit >= '0' && digit <= '9'     ? digit - '0'
           : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10
                                            : -1;
}

bool hex_decode(struct buffer *buffer, const char *digits, size_t size)
{
    char *out = buffer_reserve(buffer, size / 2);

    for (size_t i = 0; i < size / 2; i++) {
        int high = hex_digit(digits[2 * i]);
        int low = hex_digit(digits[2 * i + 1]);

        if (high < 0 || low < 0)
            return false;
        out[i] = (char)(high << 4 | low);
    }
    buffer->size += size / 2;
    return size % 2 == 0;
}

static const size_t uuid_groups[] = {4, 2, 2, 2, 6};

void uuid_write(struct buffer *buffer, const char *bytes)
{
    for (size_t i = 0; i < COUNT(uuid_groups); bytes += uuid_groups[i++]) {
        buffer_add_text(buffer, separator(i, "-"));
        hex_add(buffer, bytes, uuid_groups[i]);
    }
}

bool uuid_decode(struct buffer *buffer, const char *text, size_t size)
{
    if (size != 36)
        return size == 32 && hex_decode(buffer, text, size);
    for (size_t i = 0; i < COUNT(uuid_groups); text += 2 * uuid_groups[i++])
        if ((i && *text++ != '-') || !hex_decode(buffer, text, 2 * uuid_groups[i]))
            return false;
    return true;
}

const char *text_digest(const char *text, struct arena *arena)
{
    XXH128_hash_t hash = XXH3_128bits(text, strlen(text));

    return arena_printf(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}
