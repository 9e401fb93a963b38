#include "db/wide.h"

size_t wide_from_utf8(uint16_t *units, const char *text, size_t size)
{
    size_t count = 0;

    for (size_t at = 0; at < size;) {
        uint32_t point = (unsigned char)text[at++];
        int following = point < 0xC0 ? 0 : point < 0xE0 ? 1 : point < 0xF0 ? 2 : 3;
        size_t start = at;

        point &= following ? 0x3FU >> following : 0xFF;
        for (; following && at < size; following--)
            point = point << 6 | ((unsigned char)text[at++] & 0x3FU);
        if (point > 0xFFFF && at > start) {
            units[count++] = (uint16_t)(0xD800 + ((point - 0x10000) >> 10));
            point = 0xDC00 + (point & 0x3FF);
        }
        units[count++] = (uint16_t)point;
    }
    return count;
}

void wide_add_utf8(struct buffer *text, const uint16_t *units, size_t count)
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};

    for (size_t i = 0; i < count; i++) {
        uint32_t point = units[i];

        if (point >> 10 == 0x36 && i + 1 < count && units[i + 1] >> 10 == 0x37)
            point = 0x10000 + ((point & 0x3FF) << 10) + (units[++i] & 0x3FFU);
        int following = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;

        buffer_add_byte(text, (char)(leads[following] | point >> 6 * following));
        while (following--)
            buffer_add_byte(text, (char)(0x80 | (point >> 6 * following & 0x3F)));
    }
}
