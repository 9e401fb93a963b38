/*
 * The lossy conversions that a payload's `convert` can allow. Each touches only values that would be
 * refused.
 */
#pragma once

#include "batch/table.h"

enum conversion {
    CONVERT_ROUND = 1 << 0,
    CONVERT_TRUNCATE = 1 << 1,
    CONVERT_STRIP_NUL = 1 << 2,
    CONVERT_TRIM = 1 << 3,
    CONVERT_NULL_IF_INVALID = 1 << 4,
    CONVERT_EMPTY_TO_NULL = 1 << 5,
};

/* Adds the conversion of that name to the set. */
bool conversion_parse(const char *name, unsigned *conversions, struct error *err);

/* value_fit(), after whichever of the conversions the value needs. */
bool value_convert(struct value *value, const struct type *from, const struct column *to,
                   unsigned conversions, struct buffer *scratch, struct error *err);
