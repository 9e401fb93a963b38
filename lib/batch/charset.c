#include "batch/charset.h"

#include <errno.h>
#include <iconv.h>

#include "base/text.h"

/* Opening one loads a library, so the last is kept. NULL if iconv does not know the set. */
static iconv_t converter_to(const char *charset)
{
    static _Thread_local char name[32];
    static _Thread_local iconv_t converter;

    if (strcmp(name, charset) != 0) {
        if (converter)
            iconv_close(converter);
        converter = iconv_open(charset, "UTF-8");
        converter = (intptr_t)converter == -1 ? NULL : converter;
        text_copy(name, sizeof(name), charset);
    }
    return converter;
}

int64_t charset_size(const char *charset, const char *text, size_t size)
{
    if (!charset)
        return (int64_t)size;
    iconv_t converter = converter_to(charset);
    char *in = (char *)text;
    int64_t total = 0;

    /*
     * iconv drops tag characters in silence; no such set has anything beyond U+FFFF that is worth the risk.
     */
    for (size_t i = 0; i < size; i++)
        if (!converter || (unsigned char)text[i] >= 0xF0)
            return -1;
    while (size) {
        char part[4096];
        char *out = part;
        size_t inexact = iconv(converter, &in, &size, &out, &(size_t){sizeof(part)});

        if (inexact && (inexact != (size_t)-1 || errno != E2BIG))
            return -1;
        total += out - part;
    }
    return total;
}
