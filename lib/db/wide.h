/* UTF-16 in this host's byte order, as unixODBC has it. A lone surrogate survives, as bytes that are not
 * UTF-8. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* `units` needs room for as many units as there are bytes. Returns how many it used. */
size_t wide_from_utf8(uint16_t *units, const char *text, size_t size);
void wide_add_utf8(struct buffer *text, const uint16_t *units, size_t count);
