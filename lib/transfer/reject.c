/* Finding the rows that a server refuses, and setting bad rows aside. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "dialect/sql.h"
#include "transfer/transfer.h"

/* A longer value is recorded by its beginning. */
#define RECORDED_SIZE_LIMIT (64 * KIB)

bool is_row_error(const struct error *err)
{
    return err->from_server &&
           (err->code == ERROR_VALUE || err->code == ERROR_DUPLICATE || err->code == ERROR_CONSTRAINT);
}

/* Text that jsonb cannot hold is recorded as its bytes. */
static json_t *value_to_json(struct value value)
{
    AUTO(buffer_free) struct buffer text = {0};
    struct utf8_measure measure;
    bool too_long = value.size > RECORDED_SIZE_LIMIT;

    if (value.form == VALUE_NULL)
        return json_null();
    if (value.form == VALUE_INTEGER)
        return json_integer(value.integer);
    if (value.form == VALUE_REAL && isfinite(value.real))
        return json_real(value.real);
    if (value.form == VALUE_TEXT && (!utf8_measure(value.bytes, value.size, &measure) || measure.has_nul))
        value.form = VALUE_BYTES;
    value.size = too_long ? RECORDED_SIZE_LIMIT : value.size;
    value_write(&text, &value);
    buffer_add_text(&text, too_long ? "..." : "");
    buffer_text(&text);
    utf8_repair(text.data);
    return json_string(text.data);
}

bool reject_row(struct transfer *transfer, int64_t number, const struct value *row, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    const struct table *source = transfer->plan.source;
    const char *key = arena_printf(&arena, "%" PRId64, number);
    int64_t allowed = transfer->payload.max_rejects;

    if (json_object_get(transfer->rejects, key))
        return true;
    if (transfer->rejected + (int64_t)json_object_size(transfer->rejects) >= allowed) {
        err->from_server = false;
        return allowed ? error_wrap(err, "more than %" PRId64 " rows are bad (\"max_rejects\"); the next",
                                    allowed)
                       : false;
    }
    json_t *data = json_object();

    for (size_t i = 0; i < source->width; i++)
        json_object_set_new(data, source->columns[i].name, value_to_json(row[i]));
    json_object_set_new(transfer->rejects, key,
                        json_pack("{s:s, s:o}", "reason", error_describe(err, &arena), "data", data));
    return true;
}

bool reject_publish(struct transfer *transfer, bool final, struct error *err)
{
    if (!transfer->payload.max_rejects || (!final && !json_object_size(transfer->rejects)))
        return true;
    json_auto_t *rejects =
        json_pack("{s:s, s:b, s:O}", "stage", transfer->stage, "final", final, "rows", transfer->rejects);

    if (!transfer->host->set_aside(transfer->host, transfer->job, rejects, err))
        return false;
    transfer->rejected += (int64_t)json_object_size(transfer->rejects);
    json_object_clear(transfer->rejects);
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the bits in a row's number
bool sift(struct db *db, const struct sieve *sieve, int64_t first, int64_t last, struct error *err)
{
    struct error undoing;

    if (!savepoint_set(db, err))
        return false;
    if (sieve->try_rows(sieve->context, first, last, err))
        return savepoint_release(db, err);
    if (!is_row_error(err))
        return false;
    if (!savepoint_undo(db, &undoing)) {
        /* Unless the link broke, the row's own failure ended the transaction, and is the one to report. */
        if (undoing.code == ERROR_LINK)
            *err = undoing;
        err->from_server = false;
        return false;
    }
    if (first == last)
        return sieve->refused(sieve->context, first, err);
    int64_t middle = first + (last - first) / 2;

    return sift(db, sieve, first, middle, err) && sift(db, sieve, middle + 1, last, err);
}
