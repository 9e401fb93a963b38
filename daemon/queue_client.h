/* The supervisor's connection to the queue. It never blocks, runs one call at a time, and reconnects by
 * itself. */
#pragma once

#include <event2/event.h>

#include "base/config.h"
#include "base/json.h"

struct queue_handlers {
    void *owner;
    /* Connected, with the schema up to date. */
    void (*on_connect)(void *owner);
    /* The connection is gone or could not be made; a call in flight may or may not have run. */
    void (*on_loss)(void *owner, const struct error *err, bool fatal);
    void (*on_notify)(void *owner);
    bool patient; /* no lease depends on its calls */
};

struct queue_client;
typedef void queue_reply(void *owner, json_t *reply);

struct queue_client *queue_client_new(struct event_base *base, const struct config *config,
                                      struct queue_handlers handlers);
/* False while it is still connecting, when the process can only exit. */
bool queue_client_free(struct queue_client *client);
bool queue_client_connected(const struct queue_client *client);
bool queue_client_ready(const struct queue_client *client);
/* Adds what the queue's functions need to know about the connection, which must be up. */
void queue_client_describe(const struct queue_client *client, json_t *settings);

/* Calls waybill.FUNCTION(settings, request). The client must be ready. */
void queue_client_call(struct queue_client *client, const char *function, const json_t *settings,
                       const json_t *request, queue_reply *on_reply);
