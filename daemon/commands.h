/* The program's commands. Each returns its exit status. */
#pragma once

#include "base/config.h"

#define WAYBILL_VERSION "0.1.0"

enum {
    EXIT_USAGE = 64,
    EXIT_CONFIG = 78, /* starting again will not help */
};

/* The exit statuses of `waybill status`, as monitoring plugins have them. */
enum {
    STATUS_HEALTHY,
    STATUS_WARNING,
    STATUS_CRITICAL,
    STATUS_UNKNOWN,
};

struct invocation {
    const struct config *config;
    const char *argument; /* or NULL */
    bool option;          /* the command's one option was given */
};

int command_run(const struct invocation *invocation);
int command_migrate(const struct invocation *invocation);
int command_check(const struct invocation *invocation);
int command_status(const struct invocation *invocation);
int command_plan(const struct invocation *invocation);
int worker_main(void);
