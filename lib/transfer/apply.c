/* Step 3: one transaction that claims the batch, changes the table and marks the batch committed. */
#include <inttypes.h>
#include <sys/param.h>

#include "transfer/transfer.h"

bool apply_open(struct transfer *transfer, struct error *err)
{
    transfer_enter(transfer, "apply");
    return plan_hold_target(transfer->target, &transfer->plan, err) &&
           (transfer->payload.mode == MODE_APPEND || ledger_take_turn(transfer, err));
}

bool apply_close(struct transfer *transfer, const struct tally *tally, struct error *err)
{
    struct db *db = transfer->target;
    struct arena *arena = &transfer->arena;
    struct spool_totals manifest = spool_totals(transfer->spool);
    const struct column_list *columns = &transfer->plan.columns;
    int64_t rows = manifest.rows - transfer->rejected;

    if (db->dialect->holds_by_writing && !plan_hold_target(db, &transfer->plan, err))
        return false;
    for (size_t i = 0; rows && i < columns->count; i++)
        if (columns->items[i]->sequence &&
            !db->dialect->advance_sequence(db, transfer->plan.target_sql, columns->items[i], err))
            return false;
    json_auto_t *result =
        json_pack("{s:I, s:I, s:I, s:I, s:I, s:I}", "rows", (json_int_t)rows, "inserted",
                  (json_int_t)tally->inserted, "updated", (json_int_t)tally->updated, "unchanged",
                  (json_int_t)MAX(rows - tally->inserted - tally->updated, 0), "deleted",
                  (json_int_t)tally->deleted, "rejected", (json_int_t)transfer->rejected);
    return ledger_commit(transfer,
                         &(struct receipt){table_name_show(&transfer->plan.target.name, arena),
                                           spool_header(transfer->spool)->generation, manifest.rows,
                                           arena_printf(arena, "%016" PRIx64, manifest.digest), result},
                         err);
}

static bool apply_once(struct transfer *transfer, const struct error *failure, struct error *err)
{
    const struct plan *plan = &transfer->plan;
    int64_t rows = spool_totals(transfer->spool).rows;
    struct tally tally = {0};
    struct deletion deletion;

    json_object_clear(transfer->rejects);
    if (!transaction_begin(transfer, err) || !ledger_claim(transfer, err) || !apply_open(transfer, err) ||
        !stage_verify(transfer, err))
        return false;
    /* Otherwise the target's own primary key finds them, and costs nothing when there are none. */
    bool check_keys = plan->keyed || (plan->key.count && failure && failure->code == ERROR_DUPLICATE &&
                                      !transfer->payload.max_rejects);

    if (!stage_check_rounding(transfer, err) || (check_keys && !stage_check_keys(transfer, err)) ||
        !delete_prepare(transfer, &deletion, err) ||
        (!deletion.after_merge && !delete_rows(&deletion, rows > 0, &tally, err)) ||
        !merge_stage(transfer, failure, &tally, err) ||
        (deletion.after_merge && !delete_rows(&deletion, rows > 0, &tally, err)))
        return false;

    /* Unless the count itself proves it, make sure that the stage did not change while it was read. */
    int64_t rejected = transfer->rejected;

    if (tally.inserted != rows - rejected && !stage_verify(transfer, err))
        return false;
    transfer->rejected = rejected;
    return reject_publish(transfer, true, err) && apply_close(transfer, &tally, err);
}

/* The index is only for speed, and may exist already. */
static bool index_stage(struct transfer *transfer, struct error *err)
{
    struct db *db = transfer->target;

    return !merge_indexes_stage(transfer) ||
           db_execute(db,
                      db->dialect->index_stage(db, &transfer->arena, transfer->stage, &transfer->plan.key),
                      NO_PARAMS, err) ||
           err->code != ERROR_LINK;
}

bool apply_staged(struct transfer *transfer, struct error *err)
{
    if (!index_stage(transfer, err))
        return false;
    if (apply_once(transfer, NULL, err))
        return true;
    if (!is_row_error(err))
        return false;

    const struct error failure = *err;

    transaction_abort(transfer);
    return apply_once(transfer, &failure, err);
}
