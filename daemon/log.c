#include "log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"

char *make_printable(char *text, bool keep_lines)
{
    utf8_repair(text);
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xC2 && at[1] < 0xA0)
            at[0] = at[1] = ' ';
        else if ((*at < ' ' && !(keep_lines && *at == '\n')) || *at == 0x7F)
            *at = ' ';
    }
    return text;
}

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

void print_error(const struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};

    (void)fprintf(stderr, "waybill: %s\n",
                  make_printable(arena_text(&arena, error_describe(err, &arena)), true));
}
