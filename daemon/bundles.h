/* The supervisor's side of bundles: how large they may be, and what became of each job in one. */
#pragma once

#include "queue/job.h"

struct bundles {
    json_t *streaks; /* for each connection, how many jobs in a row have been quick */
    json_t *recent;  /* the connections that have had one since the last tick, as keys */
};

void bundles_init(struct bundles *bundles);
void bundles_free(struct bundles *bundles);
/* For each connection whose jobs are to be claimed in bundles, their size. */
json_t *bundles_sizes(const struct bundles *bundles);
void bundles_note(struct bundles *bundles, const struct job *job, const json_t *report);
/* What was quick a while ago says little about the next job. */
void bundles_tick(struct bundles *bundles);
/* Adds a report for each job that the bundle's own speaks of. */
void bundles_unpack(const struct job *bundle, const json_t *report, json_t *reports);
