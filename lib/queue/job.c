#include "queue/job.h"

bool job_from_json(const json_t *json, struct job *job)
{
    *job = (struct job){
        .id = member_integer(json, "job"),
        .batch_id = member_text(json, "batch_id"),
        .kind = member_text(json, "kind"),
        .attempt = member_integer(json, "attempt"),
        .claimed_us = member_integer(json, "claimed_us"),
        .timeout_ms = member_integer(json, "timeout_ms"),
        .enqueued_by = member_text(json, "enqueued_by"),
        .payload = member_text(json, "payload"),
        .payload_size = member_integer(json, "payload_size"),
        .source = member_text(json, "source"),
        .target = member_text(json, "target"),
        .in_doubt = member_flag(json, "in_doubt"),
        .ledger_id = member_integer(json, "ledger_id"),
        .last_try = member_flag(json, "last_try"),
        .give_up = member_text(json, "give_up"),
        .oldest_generation = member_integer(json, "oldest_generation"),
        .undone_through = member_integer(json, "undone_through"),
        .prune = json_object_get(json, "prune"),
        .bundle = json_object_get(json, "bundle"),
        .mark = member_integer(json, "mark"),
        .by_owner = member_flag(json, "by_owner"),
        .roles = json_object_get(json, "roles"),
        .probes = json_object_get(json, "probes"),
    };
    for (size_t i = 0; i < json_array_size(job->bundle); i++) {
        struct job each = job_of_bundle(job, json_array_get(job->bundle, i));

        if (!each.batch_id || !each.payload)
            return false;
    }
    return job->batch_id && job->kind;
}

struct job job_of_bundle(const struct job *first, const json_t *item)
{
    struct job job = *first;

    job.id = json_integer_value(json_array_get(item, 0));
    job.batch_id = json_string_value(json_array_get(item, 1));
    job.attempt = json_integer_value(json_array_get(item, 2));
    job.payload = json_string_value(json_array_get(item, 3));
    return job;
}

bool job_is_sweep(const struct job *job)
{
    return strcmp(job->kind, "sweep") == 0;
}

bool job_may_use(const struct job *job, const struct connection_config *connection)
{
    for (size_t i = 0; i < connection->roles.count; i++)
        if (list_has(job->roles, connection->roles.names[i]))
            return true;
    return job->by_owner;
}

bool job_probes(const struct job *job, const char *connection)
{
    return list_has(job->probes, connection);
}
