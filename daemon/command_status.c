#include <inttypes.h>
#include <stdio.h>

#include "commands.h"
#include "log.h"
#include "queue/schema.h"

static const char status_sql[] =
    "SELECT json_build_object("
    " 'state', (SELECT coalesce(min(severity) FILTER (WHERE NOT ok), 'healthy') FROM waybill.health),"
    " 'jobs', (SELECT json_object_agg(status, jobs) FROM waybill.status),"
    " 'oldest_seconds', (SELECT json_object_agg(status, extract(epoch FROM oldest_age)::bigint) FROM waybill.status),"
    " 'health', (SELECT json_agg(health) FROM waybill.health))";

static bool read_status(const struct config *config, json_t **status, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    struct link link;
    AUTO(db_close) struct db *db = NULL;
    struct rows rows;
    int64_t version;

    link_init(&link);
    if (!queue_connect(config, &link, &db, err) || !schema_installed(db, &version, err) ||
        !schema_check_not_newer(version, err))
        return false;
    if (version < schema_version()) {
        error_put(err, ERROR_CONFIG, "the waybill schema is %s", version ? "out of date" : "not installed");
        return error_hint(err, "Run \"waybill migrate\", or start the daemon.");
    }
    if (!db_select(db, &arena, status_sql, NO_PARAMS, &rows, err))
        return false;
    *status = json_loads(rows_text(&rows, 0, 0), 0, NULL);
    return *status || error_set(err, ERROR_DATABASE, "the queue's answer is not JSON");
}

static void print_age(int64_t seconds)
{
    if (seconds < 120)
        printf("  %" PRId64 " s", seconds);
    else if (seconds < 7200)
        printf("  %" PRId64 " min", seconds / 60);
    else if (seconds < 172800)
        printf("  %" PRId64 " h", seconds / 3600);
    else
        printf("  %" PRId64 " days", seconds / 86400);
}

static void print_status(const json_t *status)
{
    AUTO(arena_free) struct arena arena = {0};
    const char *name;
    const json_t *each;
    size_t i;

    printf("%-10s %10s  %s\n", "status", "jobs", "oldest");
    json_object_foreach (json_object_get(status, "jobs"), name, each) {
        printf("%-10s %10" JSON_INTEGER_FORMAT, name, json_integer_value(each));
        if (json_integer_value(each))
            print_age(member_integer(json_object_get(status, "oldest_seconds"), name));
        putchar('\n');
    }
    putchar('\n');
    json_array_foreach (json_object_get(status, "health"), i, each)
        printf("%-9s %-12s %s\n", member_flag(each, "ok") ? "ok" : member_text(each, "severity"),
               member_text(each, "name"),
               make_printable(arena_text(&arena, member_text(each, "detail")), false));
}

int command_status(const struct invocation *invocation)
{
    json_auto_t *status = NULL;
    struct error err;

    if (!read_status(invocation->config, &status, &err)) {
        print_error(&err);
        return STATUS_UNKNOWN;
    }
    if (invocation->option) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_status(status);
    }
    const char *state = member_text(status, "state");

    return strcmp(state, "critical") == 0  ? STATUS_CRITICAL
           : strcmp(state, "warning") == 0 ? STATUS_WARNING
                                           : STATUS_HEALTHY;
}
