/* Fits a value to a target column exactly, or refuses it, before any server can bend it. */
#pragma once

#include "batch/table.h"

/*
 * On success the value has the form that loaders expect for the column's kind:
 *
 *   boolean, integer        VALUE_INTEGER; digits as text above INT64_MAX
 *   decimal                 plain digits as text, or NaN or an infinity
 *   float                   VALUE_REAL
 *   binary                  VALUE_BYTES
 *   date, time, timestamp   the form of that name; an instant is a VALUE_TIMESTAMP in UTC
 *                           (text, if it is finer than microseconds or has an offset that the column keeps)
 *   anything else           VALUE_TEXT
 *
 * A loose column may be given any form. Where the value had to be rewritten, it now lives in `scratch`.
 * On failure, ERROR_VALUE's message continues a sentence that begins with the column.
 */
bool value_fit(struct value *value, const struct type *from, const struct column *to, struct buffer *scratch,
               struct error *err);
