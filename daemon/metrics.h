/*
 * The Prometheus endpoint. It has a connection of its own to the queue, so that a slow count holds up no
 * job.
 */
#pragma once

#include "counters.h"
#include "pool.h"

struct metrics;

struct metrics *metrics_new(struct event_base *base, const struct config *config,
                            const struct counters *counters, const struct pool *pool);
/* Moves to that address, or with none stops listening. A failure changes nothing. */
bool metrics_listen(struct metrics *metrics, const struct address *address, struct error *err);

/* False while it is still connecting, when the process can only exit. */
bool metrics_free(struct metrics *metrics);
