/* What the files behind value_fit() share. */
#pragma once

#include "batch/table.h"

#define WIDEN "Widen the target column or correct the row, then retry the job."
#define CORRECT "Correct the row, or convert the value in a source query, then retry the job."

struct fit {
    struct value *value;
    const struct type *from;
    const struct type *to;
    struct buffer *scratch;
    struct error *err;
};

#define refuse(fit, cure, ...) (error_put((fit)->err, ERROR_VALUE, __VA_ARGS__), error_hint((fit)->err, cure))

static inline bool has(const struct type *type, enum type_trait trait)
{
    return type->traits & trait;
}

/* Rewrites anything that has no bytes of its own as text. */
void fit_write_out(const struct fit *fit);
/* For NaN, the infinities and a negative zero. */
bool fit_check_special(const struct fit *fit, double real);
bool fit_check_length(const struct fit *fit, const char *units);

/* One for each kind of target column. */
bool fit_boolean(const struct fit *fit);
bool fit_integer(const struct fit *fit);
bool fit_decimal(const struct fit *fit);
bool fit_float(const struct fit *fit);
bool fit_bits(const struct fit *fit);
bool fit_text(const struct fit *fit);
bool fit_binary(const struct fit *fit);
bool fit_uuid(const struct fit *fit);
bool fit_json(const struct fit *fit);
bool fit_time(const struct fit *fit);
bool fit_moment(const struct fit *fit);
