/* Allocation. Running out of memory aborts: the protocol makes a dead process safe at any point. */
#pragma once

#include <stddef.h>

/* Names a variable's destructor where it is declared. The destructor takes the variable's address. */
#define AUTO(destructor) __attribute__((cleanup(destructor)))
#define PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

__attribute__((returns_nonnull)) void *memory_new(size_t size);
__attribute__((returns_nonnull)) void *memory_resize(void *block, size_t size);

/* Holds the names, plans and statements of one task, and frees them together. For one thread at a time. */
struct arena {
    struct arena_block *newest;
};

/* Returns zeroed memory. */
__attribute__((returns_nonnull)) void *arena_array(struct arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) char *arena_slice(struct arena *arena, const char *text, size_t size);
/* Copies NULL as NULL. */
char *arena_text(struct arena *arena, const char *text);
__attribute__((returns_nonnull))
PRINTF(2, 3) char *arena_printf(struct arena *arena, const char *format, ...);
void arena_free(struct arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_array(arena, count, sizeof(type)))
