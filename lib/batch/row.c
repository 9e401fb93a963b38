#include "batch/row.h"

#include <endian.h>

void row_encode_head(struct buffer *chunk, const struct value *value)
{
    buffer_add_byte(chunk, (char)value->form);
    if (value_has_bytes(value))
        buffer_add(chunk, &(uint32_t){htole32(value->size)}, sizeof(uint32_t));
    else if (value->form != VALUE_NULL)
        buffer_add(chunk, &(uint64_t){htole64((uint64_t)value->integer)}, sizeof(uint64_t));
}

void row_encode(struct buffer *chunk, const struct value *row, size_t width)
{
    for (const struct value *value = row; value < row + width; value++) {
        row_encode_head(chunk, value);
        if (value_has_bytes(value))
            buffer_add(chunk, value->bytes, value->size);
    }
}

static bool take(struct row_reader *reader, void *field, size_t size)
{
    if ((size_t)(reader->end - reader->at) < size)
        return false;
    memcpy(field, reader->at, size);
    reader->at += size;
    return true;
}

bool row_decode(struct row_reader *reader, struct value *row, size_t width)
{
    for (struct value *value = row; value < row + width; value++) {
        uint8_t form;
        uint32_t size;
        uint64_t bits = 0;

        if (!take(reader, &form, sizeof(form)) || form > VALUE_INSTANT)
            return false;
        if (form == VALUE_TEXT || form == VALUE_BYTES) {
            if (!take(reader, &size, sizeof(size)) || le32toh(size) > (size_t)(reader->end - reader->at))
                return false;
            *value = value_slice(form, reader->at, le32toh(size));
            reader->at += value->size;
        } else {
            if (form != VALUE_NULL && !take(reader, &bits, sizeof(bits)))
                return false;
            *value = value_number(form, (int64_t)le64toh(bits));
        }
    }
    return true;
}
