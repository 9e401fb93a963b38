/*
 * The queue orders jobs by the names in their payloads, but one table can have many names. The table's own
 * row in waybill_turn makes batches that overwrite wait for each other, and stops one older than the last.
 */
#include "base/text.h"
#include "transfer/transfer.h"

bool turn_take(struct transfer *transfer, struct error *err)
{
    static const char advance[] =
        "UPDATE waybill_turn SET started_us = ?, writes = writes + 1 WHERE table_hash = ? AND started_us <= ?";
    struct db *db = transfer->target;
    struct value table = value_text(text_digest(transfer->part->plan.target_sql, &transfer->arena));
    struct value started = value_integer(spool_header(transfer->spool)->started_us);
    struct rows known;
    int64_t affected;

    if (!db_change(db, advance, PARAMS(started, table, started), &affected, err))
        return ledger_failed(err);
    if (affected)
        return true;
    if (!db_select(db, &transfer->arena, "SELECT 1 FROM waybill_turn WHERE table_hash = ?", PARAMS(table),
                   &known, err))
        return ledger_failed(err);
    if (!known.count &&
        db_execute(db, "INSERT INTO waybill_turn (table_hash, started_us, writes) VALUES (?, ?, 1)",
                   PARAMS(table, started), err))
        return true;
    if (!known.count && err->code != ERROR_DUPLICATE)
        return ledger_failed(err);
    return error_set(err, ERROR_STALE,
                     "a newer batch reached \"%s\" first, so this one will be extracted again",
                     transfer->part->plan.target.name.table);
}
