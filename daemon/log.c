#include "log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "output.h"

void log_event(int priority, const char *format, ...)
{
    char text[4096];
    char stamp[32];
    struct timespec now;
    struct tm parts;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    make_printable(text, false);
    /* The journal adds the time, and reads the priority from this prefix. */
    if (getenv("JOURNAL_STREAM")) {
        (void)fprintf(stderr, "<%d>%s\n", priority, text);
        return;
    }
    clock_gettime(CLOCK_REALTIME, &now);
    (void)strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &parts));
    (void)fprintf(stderr, "%s.%03ldZ %s %s\n", stamp, now.tv_nsec / 1000000,
                  priority <= LOG_ERR       ? "error"
                  : priority == LOG_WARNING ? "warning"
                                            : "info",
                  text);
}

void log_error(int priority, const struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};

    log_event(priority, "%s", error_describe(err, &arena));
}
