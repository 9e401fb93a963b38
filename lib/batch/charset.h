/*
 * Character sets other than Unicode's, into which a server would put "?" or a look-alike for what they lack.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The bytes that UTF-8 text takes in the set that iconv knows by that name, or -1 if it has no exact form
 * there. NULL stands for UTF-8. */
int64_t charset_size(const char *charset, const char *text, size_t size);
