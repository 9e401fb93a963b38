/* Passwords, and the files that hold them. config.h declares how one is read. */
#pragma once

#include "base/config.h"

/* Refuses a configuration or a password file that holds a password and that anyone may read. */
bool config_check_secrets(const struct config *config, struct error *err);
/* Where the connection leads, with no secret in it. */
const char *config_public_address(const struct connection_config *connection, struct arena *arena);
/* The queue, as a connection. */
struct connection_config config_queue(const struct config *config);
