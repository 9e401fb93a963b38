/*
 * How far an attempt has come. If its worker dies, the last one announced is all that the supervisor knows.
 */
#pragma once

#include <pthread.h>

#include "batch/spool.h"

/* What an attempt knows about the batch's effect, short of its having committed. */
enum knowledge {
    KNOWLEDGE_HARMLESS, /* this attempt has sent no COMMIT of the batch; of earlier ones it knows nothing */
    KNOWLEDGE_SETTLED,  /* no attempt so far has applied it, or ever can */
    KNOWLEDGE_NONE,     /* this attempt's COMMIT may have taken effect */
};

struct progress {
    pthread_mutex_t lock;
    const char *phase; /* a literal */
    enum knowledge knowledge;
    int64_t ledger_id; /* where its COMMIT would show */
    const char *connecting;
    const char *reached; /* just logged in to; told only once */
    struct spool *spool;
    int64_t rows_sent;
    int64_t rows_expected; /* by the source's statistics; 0 if unknown */
};

void progress_init(struct progress *progress);
void progress_reset(struct progress *progress);
json_t *progress_to_json(struct progress *progress);

/* Changes a field under the lock. */
#define PROGRESS_SET(progress, field, value)     \
    do {                                         \
        pthread_mutex_lock(&(progress)->lock);   \
        (progress)->field = (value);             \
        pthread_mutex_unlock(&(progress)->lock); \
    } while (0)
