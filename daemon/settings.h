/* What the queue's functions are told about a daemon, as the first argument of every call. */
#pragma once

#include "base/config.h"
#include "base/json.h"

/* Tells this run of the daemon from any other. */
const char *settings_new_name(struct arena *arena);
json_t *settings_from_config(const struct config *config, const char *name);
