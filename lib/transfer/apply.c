/* Step 3: one transaction that claims the batch, changes the table and marks the batch committed. */
#include <inttypes.h>

#include "dialect/sql.h"
#include "transfer/transfer.h"

static bool has_rows(struct transfer *transfer, const char *table, bool *any, struct error *err)
{
    struct rows rows;
    bool asked =
        db_select(transfer->target, &transfer->arena,
                  arena_printf(&transfer->arena, "SELECT 1 FROM %s LIMIT 1", table), NO_PARAMS, &rows, err);

    *any = rows.count;
    return asked;
}

static bool check_cascades(struct transfer *transfer, struct error *err)
{
    struct db *db = transfer->target;
    const struct table_name *name = &transfer->plan.target.name;
    struct rows children;

    if (!db_select(db, &transfer->arena, db->dialect->list_cascades,
                   PARAMS(value_text(name->schema), value_text(name->table)), &children, err))
        return false;
    for (size_t i = 0; i < children.count; i++) {
        const struct table_name child = {.schema = rows_text(&children, i, 0),
                                         .table = rows_text(&children, i, 1)};
        bool any;

        if (!has_rows(transfer, sql_table(db, &transfer->arena, &child), &any, err))
            return false;
        if (any) {
            error_put(err, ERROR_TARGET, "deleting from \"%s\" would cascade into \"%s\"", name->table,
                      child.table);
            return error_hint(err, "Use \"upsert\", or empty that table first.");
        }
    }
    return true;
}

bool apply_delete(struct transfer *transfer, bool any_rows, struct tally *tally, struct error *err)
{
    const struct plan *plan = &transfer->plan;
    struct arena *arena = &transfer->arena;
    enum mode mode = transfer->payload.mode;
    const char *doomed = plan->target_sql;
    bool any_doomed;

    if (mode != MODE_REPLACE && mode != MODE_MIRROR)
        return true;
    /* Rows that were set aside have left their keys in the stage, so they delete nothing. */
    if (merge_matches_rows(transfer)) {
        const char *key = sql_each(transfer->target, arena, &plan->key, "@", ", ");

        doomed = arena_printf(arena,
                              "%s WHERE (%s) IN (SELECT %s FROM (SELECT %s FROM %s t LEFT JOIN %s s ON %s"
                              " WHERE s." STAGE_ROW " IS NULL) unmatched)",
                              plan->target_sql, key, key,
                              sql_each(transfer->target, arena, &plan->key, "t.@", ", "), plan->target_sql,
                              transfer->stage_sql,
                              sql_each(transfer->target, arena, &plan->key, "t.@ = s.@", " AND "));
        doomed = plan->key_nullable
                     ? arena_printf(arena, "%s OR %s", doomed,
                                    sql_each(transfer->target, arena, &plan->key, "@ IS NULL", " OR "))
                     : doomed;
    }
    if (!has_rows(transfer, doomed, &any_doomed, err))
        return false;
    if (!any_doomed)
        return true;
    if (!any_rows && !transfer->payload.allow_empty) {
        error_put(err, ERROR_EMPTY, "the source is empty, and %s would delete the rows of \"%s\"",
                  mode_name(mode), plan->target.name.table);
        return error_hint(err, "If that is meant, set \"allow_empty\": true.");
    }
    if (!check_cascades(transfer, err))
        return false;
    if (db_change(transfer->target, arena_printf(arena, "DELETE FROM %s", doomed), NO_PARAMS, &tally->deleted,
                  err))
        return true;
    if (is_row_error(err))
        error_put_hint(err, "Rows that others refer to cannot be deleted; \"upsert\" deletes none.");
    err->from_server = false;
    return error_wrap(err, "could not delete from \"%s\"", plan->target.name.table);
}

bool apply_open(struct transfer *transfer, struct error *err)
{
    transfer_enter(transfer, "apply");
    return plan_hold_target(transfer->target, &transfer->plan, err) &&
           (transfer->payload.mode == MODE_APPEND || ledger_take_turn(transfer, err));
}

bool apply_close(struct transfer *transfer, const struct tally *tally, struct error *err)
{
    struct db *db = transfer->target;
    struct host *host = transfer->host;
    const struct column_list *columns = &transfer->plan.columns;
    int64_t rows = spool_totals(transfer->spool).rows - transfer->rejected;

    for (size_t i = 0; tally->inserted && i < columns->count; i++)
        if (columns->items[i]->sequence &&
            !db->dialect->advance_sequence(db, transfer->plan.target_sql, columns->items[i], err))
            return false;
    transfer->result =
        arena_printf(&transfer->arena,
                     "{\"rows\": %" PRId64 ", \"inserted\": %" PRId64 ", \"updated\": %" PRId64
                     ", \"unchanged\": %" PRId64 ", \"deleted\": %" PRId64 ", \"rejected\": %" PRId64 "}",
                     rows, tally->inserted, tally->updated,
                     rows > tally->inserted + tally->updated ? rows - tally->inserted - tally->updated : 0,
                     tally->deleted, transfer->rejected);
    if (!ledger_mark_committed(transfer, err))
        return false;

    /* From here until a reply or a new fence, nobody knows. The supervisor must hear that first. */
    transfer_enter(transfer, "commit");
    PROGRESS_SET(&host->progress, knowledge, KNOWLEDGE_NONE);
    host->announce(host);
    transfer->fenced = false;
    transfer->committed = transaction_commit(transfer, err);
    err->from_server = false;
    return transfer->committed || error_wrap(err, "COMMIT failed");
}

static bool apply_once(struct transfer *transfer, const struct error *failure, struct error *err)
{
    const struct plan *plan = &transfer->plan;
    int64_t rows = spool_totals(transfer->spool).rows;
    struct tally tally = {0};

    json_object_clear(transfer->rejects);
    if (!transaction_begin(transfer, err) || !ledger_claim(transfer, err) || !apply_open(transfer, err) ||
        !stage_verify(transfer, err))
        return false;
    /* Otherwise the target's own primary key finds them, and costs nothing when there are none. */
    bool check_keys = plan->keyed || (plan->key.count && failure && failure->code == ERROR_DUPLICATE &&
                                      !transfer->payload.max_rejects);

    if ((check_keys && !stage_check_keys(transfer, err)) || !stage_check_rounding(transfer, err) ||
        !apply_delete(transfer, rows > 0, &tally, err) || !merge_stage(transfer, failure, &tally, err))
        return false;

    /* Unless the count itself proves it, make sure that the stage did not change while it was read. */
    int64_t rejected = transfer->rejected;

    if (tally.inserted != rows - rejected && !stage_verify(transfer, err))
        return false;
    transfer->rejected = rejected;
    return reject_publish(transfer, true, err) && apply_close(transfer, &tally, err);
}

bool apply_staged(struct transfer *transfer, struct error *err)
{
    if (apply_once(transfer, NULL, err))
        return true;
    if (!is_row_error(err))
        return false;

    const struct error failure = *err;

    transaction_abort(transfer);
    return apply_once(transfer, &failure, err);
}
