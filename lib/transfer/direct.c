/* The direct route: a first attempt claims the batch and loads the target itself, while the extract still
 * runs. */
#include "base/system.h"
#include "transfer/transfer.h"

/* Long enough to know the rate of loading. */
#define ESTIMATE_AFTER_MS 3000

bool direct_possible(const struct transfer *transfer)
{
    const struct plan *plan = &transfer->part->plan;

    for (size_t i = 0; i < plan->columns.count; i++)
        if (plan->columns.items[i]->server_rounds)
            return false;
    return transfer->part_count == 1 && !plan->payload->apply.count && !transfer->fenced &&
           !transfer->detoured && !plan->keyed && !transfer->part->payload.max_rejects &&
           !transfer->part->payload.always_stage;
}

static bool too_long(struct error *err)
{
    return error_set(err, ERROR_DETOUR, "a cut would lose too much work");
}

/* The spool so far is the least that there will be to load. */
static bool is_overlong(struct transfer *transfer, int64_t elapsed_ms, int64_t bytes_sent)
{
    struct spool_totals totals = part_totals(transfer);
    double ms_a_byte = (double)elapsed_ms / (double)bytes_sent;
    bool nearly_done = totals.sealed && totals.bytes < 2 * bytes_sent;

    return elapsed_ms > ESTIMATE_AFTER_MS && ms_a_byte * (double)totals.bytes > DIRECT_LIMIT_MS &&
           !nearly_done;
}

static bool load_target(struct transfer *transfer, struct tally *tally, struct error *err)
{
    AUTO(load_free) struct load load = {0};
    AUTO(loader_free) struct loader *loader = NULL;
    int64_t started_ms = clock_ms();
    int64_t bytes_sent = 0;
    struct chunk chunk;

    load_init(&load, transfer);
    if (!transfer->target->dialect->open_loader(transfer->target, transfer->part->plan.target_sql,
                                                transfer->part->plan.target.on_conflict,
                                                &transfer->part->plan.columns, &loader, err))
        return false;
    for (int64_t number = 1;; number++) {
        enum spool_wait next = part_await(transfer, number, started_ms + DIRECT_LIMIT_MS, &chunk, err);

        if (next == SPOOL_END && loader->finish(loader, err)) {
            tally->inserted = loader->stored < 0 ? tally->inserted : loader->stored;
            return true;
        }
        if (next != SPOOL_CHUNK)
            return next == SPOOL_LATE && too_long(err);
        tally->inserted += chunk.rows;
        if (!load_read(&load, &chunk, err) ||
            !load_rows(&load, loader, chunk.first_row, tally->inserted, err))
            return false;
        PROGRESS_SET(&transfer->host->progress, rows_sent, tally->inserted);
        bytes_sent += (int64_t)chunk.size;
        if (is_overlong(transfer, clock_ms() - started_ms, bytes_sent))
            return too_long(err);
    }
}

bool direct_apply(struct transfer *transfer, struct error *err)
{
    struct tally *tally = &transfer->part->tally;
    struct deletion deletion;
    struct chunk first;
    /* No transaction is held open while a slow query has yet to return a row. */
    enum spool_wait start = part_await(transfer, 1, SPOOL_NO_DEADLINE, &first, err);

    *tally = (struct tally){0};
    if (start == SPOOL_FAILED || !transaction_begin(transfer, err) || !ledger_claim_first(transfer, err) ||
        !apply_open(transfer, err) || !delete_prepare(transfer, &deletion, err) ||
        !delete_rows(&deletion, false, start == SPOOL_CHUNK, tally, err) ||
        !plan_open_identity(transfer->target, &transfer->part->plan, err))
        return false;
    bool loaded = load_target(transfer, tally, err);

    plan_close_identity(transfer->target, &transfer->part->plan);
    if (loaded && plan_check_deferred(transfer->target, &transfer->part->plan, err))
        return apply_close(transfer, err);
    /* From a stage, the row that the server refused can be found; and INSERT works where a bulk load may not.
     */
    if (err->from_server && error_reason(err))
        err->code = ERROR_DETOUR;
    return false;
}
