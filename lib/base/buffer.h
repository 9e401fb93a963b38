/* A growing run of bytes. A zeroed buffer is empty. */
#pragma once

#include <string.h>

#include "base/memory.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
};

void buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
PRINTF(2, 3) void buffer_printf(struct buffer *buffer, const char *format, ...);
/* Adds `text` between `open` and `close`, doubling each `close` inside it. */
void buffer_add_quoted(struct buffer *buffer, char open, const char *text, char close);
/* The contents as a C string, valid until the next change. */
const char *buffer_text(struct buffer *buffer);

/* Makes room for `extra` bytes and a terminator, and returns where they go. The size stays as it is. */
static inline char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (!buffer->data || buffer->capacity - buffer->size <= extra)
        buffer_grow(buffer, extra);
    return buffer->data + buffer->size;
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size) {
        memcpy(buffer_reserve(buffer, size), bytes, size);
        buffer->size += size;
    }
}

static inline void buffer_add_byte(struct buffer *buffer, char byte)
{
    buffer_add(buffer, &byte, 1);
}

static inline void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

/* What goes before item number `index` of a list. */
static inline const char *separator(size_t index, const char *between)
{
    return index ? between : "";
}
