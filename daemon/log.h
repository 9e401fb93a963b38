/* One line on standard error for each event. */
#pragma once

#include <syslog.h>

#include "base/error.h"

/* Control characters become spaces, so that no one's text can forge a line or steer a terminal. */
PRINTF(2, 3) void log_event(int priority, const char *format, ...);
void log_error(int priority, const struct error *err);
