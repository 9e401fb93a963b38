/* The state of an attempt, and the steps that work on it. Private to this folder. */
#pragma once

#include "transfer/attempt.h"
#include "transfer/plan.h"
#include "transfer/script.h"
#include "transfer/source.h"

struct transfer {
    struct host *host;
    const struct job *job;
    struct arena arena;
    struct payload payload;
    struct script script;
    const char *own_reason; /* the user's, to abandon the job with */
    const struct connection_config *source_config, *target_config;
    const char *down; /* the connection that could not be made */

    struct source source;
    struct spool *spool;
    pthread_t extractor;
    bool extracting;

    struct db *target;
    bool reconnected;
    bool eviction_refused;
    bool detoured; /* the direct route was tried */
    bool in_transaction;
    bool session_lent; /* to a user's statements */
    bool claim_undone; /* by them */
    bool runs_bare;    /* they need to be outside a transaction */
    struct plan plan;

    /* The ledger row, as last seen. */
    const char *holder; /* the token that we last wrote */
    bool fenced;
    int64_t fence;
    bool committed;
    bool half_committed;
    const char *result;

    const char *stage; /* its name */
    const char *stage_sql;
    struct column_list stage_columns; /* the plan's, then the row's number */
    int64_t chunks_staged;

    int64_t rejected; /* in the chunks staged so far */
    json_t *rejects;  /* since then, by row number */
};

/* session.c: connections and transactions. */
const char *session_tag(struct transfer *transfer, int64_t attempt, enum access access);
bool session_open(struct transfer *transfer, const struct connection_config *config, enum access access,
                  struct db **db, struct error *err);
void session_close(struct transfer *transfer);
/* Ends the session that an attempt at this batch left behind, if the server still has it. */
bool session_evict(struct transfer *transfer, struct db *db, int64_t attempt, struct error *err);
bool transaction_begin(struct transfer *transfer, struct error *err);
bool transaction_commit(struct transfer *transfer, struct error *err);
void transaction_abort(struct transfer *transfer);
void transfer_enter(struct transfer *transfer, const char *phase);

/* extract.c: step 1. */
/* Finds the batch's sealed spool, or starts extracting a new generation into one. */
bool extract_start(struct transfer *transfer, struct error *err);
bool extract_await_seal(struct transfer *transfer, struct error *err);
/* Waits for the extract to end, or with `cancel` ends it. */
void extract_finish(struct transfer *transfer, bool cancel);
void extract_close(struct transfer *transfer);

/* load.c: from the spool into any table. */
struct load {
    struct transfer *transfer;
    struct chunk chunk;
    struct buffer data;
    struct row_space source, fitted;
};

void load_init(struct load *load, struct transfer *transfer);
void load_free(struct load *load);
bool load_read(struct load *load, const struct chunk *chunk, struct error *err);
/* Sends those rows of the chunk that was read. For a stage, each gets its number. */
bool load_rows(struct load *load, struct loader *loader, int64_t first, int64_t last, struct error *err);
/* Puts any row of the batch in `load->source`. */
bool load_seek(struct load *load, int64_t number, struct error *err);
/* Sends the placeholder for the row in `load->source`: its negated number, and only the values kept. */
bool load_placeholder(struct load *load, struct loader *loader, int64_t number,
                      const struct column_list *kept, struct error *err);

/* reject.c: bad rows. */
/* Sets the row aside because of `err`, or fails with it if no more may be. */
bool reject_row(struct transfer *transfer, int64_t number, const struct value *row, struct error *err);
/* Stores the rows set aside since the last call. The last call for a batch is `final`. */
bool reject_publish(struct transfer *transfer, bool final, struct error *err);
/* Whether the server refused something about a row, rather than the statement. */
bool is_row_error(const struct error *err);

struct sieve {
    bool (*try_rows)(void *context, int64_t first, int64_t last, struct error *err);
    bool (*refused)(void *context, int64_t row, struct error *err);
    void *context;
};

/* Halves the range under savepoints until all that can pass has, and each row that cannot has been refused.
 */
bool sift(struct db *db, const struct sieve *sieve, int64_t first, int64_t last, struct error *err);

/* stage.c, stage_send.c and stage_check.c: step 2. */
/* Sends the chunk that was read. `carefully`, it finds the rows that the server refuses. */
bool stage_send_rows(struct load *load, bool carefully, struct error *err);
bool stage_fill(struct transfer *transfer, struct error *err);
/* Fails with ERROR_STAGE unless the stage holds just the manifest's rows. */
bool stage_verify(struct transfer *transfer, struct error *err);
bool stage_check_keys(struct transfer *transfer, struct error *err);
bool stage_check_rounding(struct transfer *transfer, struct error *err);
bool stage_drop(struct transfer *transfer, const char *name, struct error *err);
/* Drops the batch's stages up to that generation. */
bool stage_drop_all(struct transfer *transfer, int64_t newest_generation, struct error *err);

/* apply.c, delete.c, merge.c and direct.c: step 3. */
struct tally {
    int64_t inserted, updated, deleted;
};

bool apply_staged(struct transfer *transfer, struct error *err);
/* After the claim: takes the table. */
bool apply_open(struct transfer *transfer, struct error *err);
/* Marks the ledger row and commits. */
bool apply_close(struct transfer *transfer, const struct tally *tally, struct error *err);
/* Writes the stage's rows. After `failure`, it goes row by row where it must, to find the bad ones. */
bool merge_stage(struct transfer *transfer, const struct error *failure, struct tally *tally,
                 struct error *err);
bool merge_indexes_stage(const struct transfer *transfer);

struct deletion {
    struct transfer *transfer;
    struct reference *references; /* foreign keys to the target */
    bool after_merge;             /* rows that stay may first have to stop referring to rows that go */
};

bool delete_prepare(struct transfer *transfer, struct deletion *deletion, struct error *err);
/* Removes what the mode removes, which may be nothing. */
bool delete_rows(const struct deletion *deletion, bool any_rows, struct tally *tally, struct error *err);

bool direct_possible(const struct transfer *transfer);
/* Fails with ERROR_DETOUR where the staged route should take over. */
bool direct_apply(struct transfer *transfer, struct error *err);

/* execute.c: a user's own statements. */

/* A whole `sql` job. Fails with ERROR_DETOUR where it should be run again in another way. */
bool execute_script(struct transfer *transfer, struct error *err);
/* Runs the steps under the claim, and adds each one's number of rows to `counts`. */
bool execute_steps(struct transfer *transfer, const struct script *script, json_t *counts, struct error *err);
/* Once their transaction has ended: clears the session, and after a failure finds out if they committed. */
void execute_aftermath(struct transfer *transfer, struct error *err);

/* ledger.c: the claim, and step 4. */
bool ledger_create(struct transfer *transfer, struct error *err);
/* Writes the fence, then reads the row. On success either `committed` is set or we hold the fence. */
bool ledger_settle(struct transfer *transfer, struct error *err);
/* In a transaction that only stages: proves that we still hold the fence. */
bool ledger_prove(struct transfer *transfer, struct error *err);
bool ledger_claim(struct transfer *transfer, struct error *err);
/* Claims by inserting the row, with no fence before it. */
bool ledger_claim_first(struct transfer *transfer, struct error *err);
bool ledger_take_turn(struct transfer *transfer, struct error *err);
/* Before a user's statements, which may change the default schema. */
bool ledger_locate(struct transfer *transfer, struct error *err);
/* After one of them: whether the claim stands, in the transaction or committed. */
bool ledger_holds_claim(struct transfer *transfer, bool *held, struct error *err);

/* What the ledger records of a committed batch. */
struct receipt {
    const char *table;
    int64_t generation;
    int64_t rows;
    const char *digest;
    const json_t *result;
};

/* Marks the row, and commits. */
bool ledger_commit(struct transfer *transfer, const struct receipt *receipt, struct error *err);
/* Removes the rows of batches whose jobs are long gone. */
bool ledger_prune(struct transfer *transfer, const json_t *batch_ids, struct error *err);
/* For a failed statement on one of Waybill's own tables. Always false. */
bool ledger_failed(struct error *err);
