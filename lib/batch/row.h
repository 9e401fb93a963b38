/* Rows as a chunk stores them: for each value a form byte, then 8 bytes, or a 4-byte size and the bytes. */
#pragma once

#include "batch/value.h"

/* All of a value but the bytes that it borrows. */
void row_encode_head(struct buffer *chunk, const struct value *value);
void row_encode(struct buffer *chunk, const struct value *row, size_t width);

struct row_reader {
    const char *at;
    const char *end;
};

/* The values point into the chunk. False if it ends early or makes no sense. */
bool row_decode(struct row_reader *reader, struct value *row, size_t width);
