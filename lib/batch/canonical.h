/* One form for each value, whichever engine and type it came from, so that equal values have equal bytes. */
#pragma once

#include "batch/table.h"

/* Adds the value as `column` would hold it; one that the column would refuse is added as it is. */
void canonical_add(struct buffer *out, struct value value, const struct type *from,
                   const struct column *column, unsigned conversions, struct buffer *scratch);
