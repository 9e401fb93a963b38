/*
 * The target's ledger, which is the truth about a batch. Three facts carry the guarantee:
 *
 *   1. A transaction changes business rows only after writing the batch's row here, in a way that needs the
 * fence.
 *   2. That same transaction marks the row committed, and nothing ever unmarks it.
 *   3. Writing the fence waits for any such transaction, and leaves no earlier attempt able to begin one.
 */
#include <inttypes.h>
#include <xxhash.h>

#include "base/system.h"
#include "transfer/transfer.h"

#define LEDGER_FORMAT 1

#define INSERT_ROW                                                                                    \
    "INSERT INTO waybill_ledger (batch_id, format_version, state, fence, holder, writes, updated_at)" \
    " VALUES (?, ?, ?, ?, ?, 1, CURRENT_TIMESTAMP)"
/* Some drivers count only rows that changed, so every write changes `writes`. */
#define UPDATE_ROW "UPDATE waybill_ledger SET writes = writes + 1, updated_at = CURRENT_TIMESTAMP"
#define WHILE_OURS " WHERE batch_id = ? AND fence = ? AND holder = ? AND state = "

bool ledger_failed(struct error *err)
{
    if (err->code == ERROR_NO_TABLE)
        err->code = ERROR_NO_LEDGER;
    else if (err->code == ERROR_FORBIDDEN)
        error_put_hint(
            err, "Grant this login SELECT, INSERT, UPDATE and DELETE on waybill_ledger, waybill_chunk and "
                 "waybill_turn.");
    else if (is_row_error(err))
        err->code = ERROR_STAGE;
    return error_wrap(err, "ledger");
}

bool ledger_create(struct transfer *transfer, struct error *err)
{
    struct db *db = transfer->target;
    struct arena *arena = &transfer->arena;
    const struct column instant = {.declared = "", .type = {TYPE_INSTANT, .scale = 6}};
    const char *instant_type;

    if (!db->dialect->column_type(db, arena, &instant, &(struct table_budget){0}, &instant_type, err))
        return false;
    const char *const tables[] = {
        "waybill_chunk (stage varchar(64) NOT NULL, chunk bigint NOT NULL, row_count bigint NOT NULL,"
        " checksum varchar(16) NOT NULL, PRIMARY KEY (stage, chunk))",
        "waybill_turn (table_hash varchar(32) NOT NULL PRIMARY KEY, started_us bigint NOT NULL, writes bigint NOT NULL)",
        arena_printf(
            arena,
            "waybill_ledger (batch_id varchar(36) NOT NULL PRIMARY KEY, format_version integer NOT NULL,"
            " state varchar(16) NOT NULL, fence bigint NOT NULL, holder varchar(16) NOT NULL,"
            " writes bigint NOT NULL, updated_at %s NOT NULL, job_id bigint, target_table text,"
            " generation bigint, row_count bigint, digest varchar(16), cursor_bound text, result text)",
            instant_type),
    };

    for (size_t i = 0; i < COUNT(tables); i++) {
        const char *sql =
            arena_printf(arena, "CREATE TABLE IF NOT EXISTS %s%s", tables[i], db->dialect->table_options);

        /* Two sessions can both find that it does not exist. */
        if (!db_execute(db, sql, NO_PARAMS, err) && err->code != ERROR_DUPLICATE) {
            if (error_reason(err))
                error_put_hint(err, "Give this login a default schema in which it may create tables.");
            return error_wrap(err, "could not create Waybill's tables on the target");
        }
    }
    return true;
}

struct ledger_row {
    const char *state; /* NULL if there is no row */
    int64_t fence;
    const char *holder;
    const char *result;
};

static bool read_row(struct transfer *transfer, struct ledger_row *row, struct error *err)
{
    struct rows rows;

    if (!db_select(
            transfer->target, &transfer->arena,
            "SELECT state, fence, holder, result, format_version FROM waybill_ledger WHERE batch_id = ?",
            PARAMS(value_text(transfer->job->batch_id)), &rows, err))
        return ledger_failed(err);
    if (rows_integer(&rows, 0, 4) > LEDGER_FORMAT) {
        error_put(err, ERROR_CONFIG, "the batch's ledger row was written by a newer Waybill");
        return error_hint(err, "Upgrade this daemon.");
    }
    *row = (struct ledger_row){rows_text(&rows, 0, 0), rows_integer(&rows, 0, 1), rows_text(&rows, 0, 2),
                               rows_text(&rows, 0, 3)};
    return true;
}

static bool insert_row(struct transfer *transfer, const char *state, const char *holder, struct error *err)
{
    return db_execute(transfer->target, INSERT_ROW,
                      PARAMS(value_text(transfer->job->batch_id), value_integer(LEDGER_FORMAT),
                             value_text(state), value_integer(transfer->job->attempt), value_text(holder)),
                      err);
}

/* Only a first attempt, or the one that holds the fence, can be in a transaction that locks the row. */
static bool evict_orphans(struct transfer *transfer, const struct ledger_row *row, struct error *err)
{
    int64_t attempt = transfer->job->attempt;
    bool own_session_lost = transfer->reconnected;

    return ((attempt == 1 && !own_session_lost) || session_evict(transfer, transfer->target, 1, err)) &&
           (row->fence <= 1 || row->fence >= attempt + own_session_lost ||
            session_evict(transfer, transfer->target, row->fence, err));
}

/*
 * A committed row is written too, since our durable commit then vouches for the one that we read. A new token
 * each time lets an attempt shut out its own earlier session, and tells apart two attempts that were given
 * the same number by a queue that forgot its last commits.
 */
static bool write_fence(struct transfer *transfer, bool row_exists, struct error *err)
{
    struct value attempt = value_integer(transfer->job->attempt);
    const char *token = random_token(&transfer->arena);

    if (row_exists || !insert_row(transfer, "fenced", token, err)) {
        if (!row_exists && err->code != ERROR_DUPLICATE)
            return ledger_failed(err);
        if (!db_execute(transfer->target,
                        UPDATE_ROW ", fence = ?, holder = ? WHERE batch_id = ? AND (fence < ? OR holder = ?)",
                        PARAMS(attempt, value_text(token), value_text(transfer->job->batch_id), attempt,
                               value_text(transfer->holder ? transfer->holder : "")),
                        err))
            return ledger_failed(err);
    }
    transfer->holder = token;
    return true;
}

/* While an orphan cannot be ended, the wait for it is taken in short spells, with another try after each. */
static bool evict_and_fence(struct transfer *transfer, const struct ledger_row *row, struct error *err)
{
    struct db *db = transfer->target;
    struct error restoring;
    bool written;

    transfer->eviction_refused = false;
    if (!evict_orphans(transfer, row, err))
        return false;
    if (!transfer->eviction_refused || !db->dialect->brief_lock_waits)
        return write_fence(transfer, row->state, err);
    do
        written = db_execute(db, db->dialect->brief_lock_waits, NO_PARAMS, err) &&
                  write_fence(transfer, row->state, err);
    while (!written && err->code == ERROR_LOCKED && evict_orphans(transfer, row, err));
    if (!db_execute(db, db->dialect->patient_lock_waits, NO_PARAMS, &restoring))
        link_cut(db->link);
    return written;
}

static bool superseded(struct error *err)
{
    return error_set(err, ERROR_SUPERSEDED, "another attempt at this batch holds the fence");
}

bool ledger_reconcile(struct transfer *transfer, struct error *err)
{
    struct ledger_row row;

    transfer_enter(transfer, "reconcile");
    if (!read_row(transfer, &row, err) || !evict_and_fence(transfer, &row, err) ||
        !read_row(transfer, &row, err))
        return false;
    transfer->fence = row.fence;
    if (row.state && strcmp(row.state, "committed") == 0) {
        transfer->committed = true;
        transfer->result = row.result;
        return true;
    }
    if (!row.state || strcmp(row.state, "fenced") != 0) {
        PROGRESS_SET(&transfer->host->progress, knowledge, KNOWLEDGE_NONE);
        error_put(err, ERROR_DATABASE,
                  "the batch's ledger row is \"%s\", so part of it may have been committed",
                  row.state ? row.state : "missing");
        return error_hint(err, "Look at the target, then follow the runbook.");
    }
    if (strcmp(row.holder, transfer->holder) != 0)
        return superseded(err);
    transfer->fenced = true;
    PROGRESS_SET(&transfer->host->progress, knowledge, KNOWLEDGE_SETTLED);
    transfer->host->announce(transfer->host);
    return true;
}

static bool write_while_ours(struct transfer *transfer, const char *sql, struct error *err)
{
    int64_t affected;

    if (!db_change(transfer->target, sql,
                   PARAMS(value_text(transfer->job->batch_id), value_integer(transfer->job->attempt),
                          value_text(transfer->holder)),
                   &affected, err))
        return ledger_failed(err);
    return affected == 1 || superseded(err);
}

bool ledger_prove(struct transfer *transfer, struct error *err)
{
    return write_while_ours(transfer, UPDATE_ROW WHILE_OURS "'fenced'", err);
}

bool ledger_claim(struct transfer *transfer, struct error *err)
{
    return write_while_ours(transfer, UPDATE_ROW ", state = 'claimed'" WHILE_OURS "'fenced'", err);
}

bool ledger_claim_first(struct transfer *transfer, struct error *err)
{
    transfer->holder = random_token(&transfer->arena);
    if (insert_row(transfer, "claimed", transfer->holder, err))
        return true;
    return err->code == ERROR_DUPLICATE ? error_set(err, ERROR_DETOUR, "the ledger knows this batch")
                                        : ledger_failed(err);
}

/*
 * The queue orders jobs by the names in their payloads, but one table can have many names. This row, which is
 * the table's own, makes batches that overwrite wait for each other, and stops one older than the last.
 */
bool ledger_take_turn(struct transfer *transfer, struct error *err)
{
    static const char advance[] =
        "UPDATE waybill_turn SET started_us = ?, writes = writes + 1 WHERE table_hash = ? AND started_us <= ?";
    struct db *db = transfer->target;
    XXH128_hash_t hash = XXH3_128bits(transfer->plan.target_sql, strlen(transfer->plan.target_sql));
    struct value table =
        value_text(arena_printf(&transfer->arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64));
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
                     transfer->plan.target.name.table);
}

bool ledger_mark_committed(struct transfer *transfer, struct error *err)
{
    struct arena *arena = &transfer->arena;
    struct spool_totals manifest = spool_totals(transfer->spool);
    int64_t affected;

    if (!db_change(
            transfer->target,
            UPDATE_ROW ", state = 'committed', job_id = ?, target_table = ?, generation = ?, row_count = ?,"
                       " digest = ?, result = ? WHERE batch_id = ? AND state = 'claimed'",
            PARAMS(value_integer(transfer->job->id),
                   value_text(table_name_show(&transfer->plan.target.name, arena)),
                   value_integer(spool_header(transfer->spool)->generation), value_integer(manifest.rows),
                   value_text(arena_printf(arena, "%016" PRIx64, manifest.digest)),
                   value_text(transfer->result), value_text(transfer->job->batch_id)),
            &affected, err))
        return ledger_failed(err);
    return affected == 1 ||
           error_set(err, ERROR_DATABASE, "the claim vanished from the transaction that made it");
}
