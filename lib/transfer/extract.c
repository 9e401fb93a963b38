/* Step 1: from one snapshot of the source into the spool, on a thread of its own so that loading can follow.
 */
#include <errno.h>

#include "transfer/transfer.h"

static struct endpoint *source_endpoint(const struct transfer *transfer)
{
    return endpoints_find(&transfer->host->endpoints, transfer->source_config, ACCESS_READ);
}

static void *extract(void *context)
{
    struct transfer *transfer = context;
    struct error err;
    bool complete = source_read(&transfer->source, (struct row_sink){spool_take_row, transfer->spool}, &err);

    /* A driver keeps the room that a huge row needed for as long as its connection lasts. */
    if (spool_totals(transfer->spool).has_huge_row)
        db_close(&source_endpoint(transfer)->db);
    if (!complete || !spool_seal(transfer->spool, &err))
        spool_fail(transfer->spool, &err);
    return NULL;
}

static bool start_generation(struct transfer *transfer, struct error *err)
{
    const struct job *job = transfer->job;
    struct db *db;

    spool_store_remove(&transfer->host->store, job->batch_id, job->attempt);
    if (!session_open(transfer, transfer->source_config, ACCESS_READ, &db, err) ||
        (job->attempt > 1 && !session_evict(transfer, db, job->attempt - 1, err)) ||
        !source_open(db, &transfer->payload, &transfer->arena, &transfer->source, err))
        return false;

    if (!transfer->payload.source.where)
        PROGRESS_SET(&transfer->host->progress, rows_expected, transfer->source.whole.estimated_rows);

    const struct spool_header header = {job->attempt, job->claimed_us, transfer->source.selected};

    if (spool_create(&transfer->host->store, job->batch_id, &header, &transfer->spool, err)) {
        errno = pthread_create(&transfer->extractor, NULL, extract, transfer);
        if ((transfer->extracting = errno == 0))
            return true;
        error_put_errno(err, "could not start a thread");
    }
    db_rollback(db);
    return false;
}

bool extract_start(struct transfer *transfer, struct error *err)
{
    const struct job *job = transfer->job;

    if (transfer->spool)
        return true;
    transfer_enter(transfer, "extract");
    if (job->attempt > 1 || transfer->host->proving)
        transfer->spool = spool_find(&transfer->host->store, job->batch_id, job->oldest_generation);
    if (!transfer->spool && !start_generation(transfer, err))
        return false;
    PROGRESS_SET(&transfer->host->progress, spool, transfer->spool);
    return true;
}

bool extract_await_seal(struct transfer *transfer, struct error *err)
{
    struct chunk none;

    return spool_await(transfer->spool, INT64_MAX, SPOOL_NO_DEADLINE, &none, err) == SPOOL_END;
}

void extract_finish(struct transfer *transfer, bool cancel)
{
    if (!transfer->extracting)
        return;
    if (cancel && !spool_totals(transfer->spool).sealed) {
        spool_fail(transfer->spool,
                   &(struct error){.code = ERROR_SPOOL, .message = "the extract was called off"});
        link_cut(&source_endpoint(transfer)->link);
    }
    pthread_join(transfer->extractor, NULL);
    transfer->extracting = false;
}

void extract_close(struct transfer *transfer)
{
    extract_finish(transfer, true);
    PROGRESS_SET(&transfer->host->progress, spool, NULL);
    spool_close(&transfer->spool);
}
