/*
 * Many quick `sql` jobs for one connection, sent without waiting for each. Every job is still a transaction
 * that claims its own ledger row. Their commits are lazy, and none is reported until one durable commit has
 * followed. The first job that fails, or outlasts the bundle, is rolled back and left to an ordinary attempt.
 */
#include <sys/param.h>

#include "base/system.h"
#include "db/pipeline.h"
#include "transfer/result.h"
#include "transfer/transfer.h"

/* A job whose statements take longer is not worth bundling. */
#define QUICK_MS 10

struct bundled {
    struct job job;
    struct script script;
    struct statement *steps;
    struct statement *commit; /* NULL until it has been sent */
};

struct bundle {
    struct transfer transfer;
    const struct bundling *bundling;
    struct pipeline *pipeline;
    const char *enter, *holder;
    struct bundled *jobs;
    size_t count;
    size_t committed; /* the first ones */
    bool in_doubt;    /* about the next one */
};

static bool is_admitted(struct db *db, const struct script *script)
{
    bool admitted = db && db->dialect->bundling;

    for (size_t i = 0; admitted && i < script->count; i++)
        admitted = db->dialect->bundling->admits(db, script->steps[i].sql);
    return admitted;
}

bool bundle_suits(const struct transfer *transfer)
{
    return transfer->script.count && transfer->steps_ms <= QUICK_MS &&
           is_admitted(transfer->target, &transfer->script);
}

static struct statement *send(struct bundle *bundle, struct statement statement)
{
    struct statement *kept = ARENA_NEW(&bundle->transfer.arena, struct statement, 1);

    *kept = statement;
    kept->repeated = true;
    pipeline_send(bundle->pipeline, kept);
    return kept;
}

static bool send_steps(struct bundle *bundle, struct bundled *each, struct error *err)
{
    each->steps = ARENA_NEW(&bundle->transfer.arena, struct statement, each->script.count);
    for (size_t i = 0; i < each->script.count; i++) {
        const struct step *step = &each->script.steps[i];

        each->steps[i] = step_statement(step, bundle->transfer.target);
        each->steps[i].repeated = each->script.count == 1 && bundle->bundling->is_reusable(step->sql);
        pipeline_send(bundle->pipeline, &each->steps[i]);
        if (step->expect_rows >= 0 &&
            (!pipeline_await(bundle->pipeline, err) || each->steps[i].affected != step->expect_rows))
            return false;
    }
    return true;
}

/* Its tag is a first attempt's, which is the one that later attempts look for. */
static bool send_job(struct bundle *bundle, const json_t *claim, struct bundled *each, struct error *err)
{
    struct transfer *transfer = &bundle->transfer;
    struct value *tag = ARENA_NEW(&transfer->arena, struct value, 1);

    each->job = job_of_bundle(transfer->job, claim);
    if (!script_parse(each->job.payload, &transfer->arena, &each->script, err) ||
        !is_admitted(transfer->target, &each->script))
        return false;
    for (const char *const *sql = bundle->bundling->clear; *sql; sql++)
        send(bundle, (struct statement){.sql = *sql});
    *tag = value_text(batch_tag(each->job.batch_id, 1, ACCESS_WRITE, &transfer->arena));
    send(bundle, (struct statement){.sql = bundle->enter, .params = {tag, 1}});
    send(bundle, ledger_claim_and_mark(&each->job, bundle->holder, &transfer->arena));
    if (!send_steps(bundle, each, err))
        return false;
    each->commit = send(bundle, (struct statement){.sql = bundle->bundling->commit_next});
    return true;
}

/* False if the link was lost, when any of them may have committed. */
static bool send_jobs(struct bundle *bundle, struct error *err)
{
    struct db *db = bundle->transfer.target;
    const struct statement *failed;

    bundle->pipeline = pipeline_begin(db);
    send(bundle, (struct statement){.sql = db->dialect->begin_write});
    for (size_t i = 0; i < bundle->count; i++)
        if (!send_job(bundle, json_array_get(bundle->transfer.job->bundle, i), &bundle->jobs[i], err))
            break;
    if (!pipeline_end(bundle->pipeline, &failed, err) && !failed)
        return false;

    for (const struct bundled *each = bundle->jobs; each < bundle->jobs + bundle->count; each++) {
        bundle->in_doubt = failed && each->commit == failed;
        if (!each->commit || !each->commit->answered)
            break;
        bundle->committed++;
    }
    return true;
}

static bool open_bundle(struct bundle *bundle, struct error *err)
{
    struct transfer *transfer = &bundle->transfer;
    int64_t started_ms = clock_ms();

    if (!config_find_target(transfer->host->config, transfer->job->target, &transfer->target_config, err) ||
        !attempt_check_role(transfer->job, transfer->target_config, err) ||
        !session_open(transfer, transfer->target_config, ACCESS_WRITE, &transfer->target, err))
        return false;
    transfer->round_trip_ms = MIN(clock_ms() - started_ms, BUNDLE_MS);
    bundle->bundling = transfer->target->dialect->bundling;
    bundle->holder = random_token(&transfer->arena);
    /* Asked once for the bundle, as its claims do not check it. */
    transfer->target->ledger_id = 0;
    /* In this order, the age holds for every job that the server lets start. */
    return bundle->bundling && ledger_introduce(transfer, err) &&
           bundle->bundling->open(transfer->target, &transfer->arena, BUNDLE_MS + 2 * transfer->round_trip_ms,
                                  &bundle->enter, err) &&
           ledger_check_age(transfer, err);
}

static bool run_bundle(struct bundle *bundle, struct error *err)
{
    struct transfer *transfer = &bundle->transfer;
    struct db *db = transfer->target;

    transfer_enter(transfer, "apply");
    PROGRESS_SET(&transfer->host->progress, knowledge, KNOWLEDGE_NONE);
    transfer->host->announce(transfer->host);
    if (!send_jobs(bundle, err))
        return false;
    db_rollback(db);
    return db->dialect->reset_session(db, err) &&
           (!bundle->committed ||
            ledger_flush(transfer, bundle->jobs[bundle->committed - 1].job.batch_id, err));
}

static json_t *list_results(const struct bundle *bundle)
{
    json_t *results = json_array();

    for (const struct bundled *each = bundle->jobs; each < bundle->jobs + bundle->committed; each++) {
        json_t *counts = json_array();

        for (size_t i = 0; i < each->script.count; i++)
            json_array_append_new(counts, json_integer(each->steps[i].affected));
        json_array_append_new(results, result_of_steps(counts));
    }
    return results;
}

json_t *attempt_bundle(struct host *host, const struct job *job)
{
    struct bundle bundle = {.transfer = {.host = host, .job = job}, .count = json_array_size(job->bundle)};
    struct transfer *transfer = &bundle.transfer;
    struct error err;
    json_t *report;

    bundle.jobs = ARENA_NEW(&transfer->arena, struct bundled, bundle.count);
    if (!open_bundle(&bundle, &err) || run_bundle(&bundle, &err)) {
        report = json_pack("{s:s, s:s, s:o, s:b}", "verdict", "done", "knowledge", "harmless", "results",
                           list_results(&bundle), "next_in_doubt", bundle.in_doubt);
    } else {
        report = json_pack("{s:s, s:s, s:s, s:s}", "verdict", "failed", "knowledge", "none", "phase",
                           "commit", "error", error_describe(&err, &transfer->arena));
        session_close(transfer);
    }
    json_object_set_new(report, "ledger_id", json_integer(host->progress.ledger_id));
    arena_free(&transfer->arena);
    endpoints_rest(&host->endpoints);
    return report;
}
