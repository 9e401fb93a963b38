/* What the files of `waybill check` share. */
#pragma once

#include "transfer/attempt.h"
#include "transfer/payload.h"

/* Prints a line of the table, and returns `ok`. */
bool check_report(bool ok, const char *subject, const char *text);
bool check_report_error(const char *subject, const struct error *err);

/* check_deep.c: runs every case, cleans up, and returns whether all passed. */
bool check_deep(const struct config *config, const struct connection_config *connection);

/* check_bench.c: real attempts at made-up jobs, with no queue and no source. */
struct bench {
    struct host host; /* first, so that its callbacks can find the rest */
    const struct connection_config *connection;
    const char *connection_json; /* its name */
    struct arena arena;
    struct link link;
    struct db *db;     /* the judge's own */
    const char *table; /* the scratch table's name, as the catalogue has it */
    json_t *batch_ids;
    int64_t rejected;   /* by the last batch */
    const char *remark; /* on a case that passed */
};

/* Rows for the scratch table, which is created if it is missing. Each has a key, `id`, and one value. */
struct sample {
    struct column value_column;
    const struct value *rows;
    size_t count;
};

bool bench_open(struct bench *bench, const struct config *config, const struct connection_config *connection,
                struct error *err);
/* Removes all that the cases left, on the target and here. */
bool bench_clear(struct bench *bench, struct error *err);
void bench_close(struct bench *bench);
void bench_host_init(struct host *host, const struct config *config);
void bench_host_free(struct host *host);

/* The first attempt at a new batch. */
struct job bench_job(struct bench *bench, const char *kind);
/* Fails unless the attempt ends with the job done. */
bool bench_attempt(struct bench *bench, const struct job *job, struct error *err);
/* `options` are members of the payload, as JSON. */
bool bench_send(struct bench *bench, struct job *job, const char *options, const struct sample *sample,
                struct error *err);
/* Reads the scratch table as a source would. `column` is first set to that of its values. */
bool bench_read(struct bench *bench, struct column *column, struct row_sink sink, struct error *err);

/* check_ledger.c */
bool check_second_claim(struct bench *bench, struct error *err);
bool check_fence_waits(struct bench *bench, struct error *err);
bool check_fence_shuts_out(struct bench *bench, struct error *err);
bool check_orphan(struct bench *bench, struct error *err);

/* check_values.c: reports a line for each type. */
bool check_values(struct bench *bench);
