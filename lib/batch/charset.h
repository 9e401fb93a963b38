/*
 * Character sets other than Unicode's, into which a server would put "?" or a look-alike for what they lack.
 */
#pragma once

#include "batch/table.h"

/* As `extras`, leaves what iconv lacks for the server to refuse. It takes no more bytes than in UTF-8. */
#define CHARSET_ANY "*"

/* The bytes that UTF-8 text takes in the type's character set, or -1 if it has no exact form there. */
int64_t charset_size(const struct type *type, const char *text, size_t size);
