/* Rows of one table that refer to each other, so that none can be merged alone. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "transfer/transfer.h"

/* The most rows in one list of SQL, and so in a circle. */
#define LIST_LIMIT 1000

struct tie {
    size_t to; /* a place among the suspects */
    struct tie *next;
};

struct suspect {
    struct tie *ties;
    const struct suspect *gathered_for;
    bool merged;
};

struct circles {
    struct transfer *transfer;
    int64_t *rows; /* in order */
    struct suspect *suspects;
    size_t count;

    /* The circle being tried, with all other suspects that it refers to. */
    int64_t members[LIST_LIMIT];
    size_t size;
    bool refused;
};

static const char *number_list(struct arena *arena, const int64_t *rows, size_t count)
{
    AUTO(buffer_free) struct buffer list = {0};

    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%" PRId64, separator(i, ","), rows[i]);
    return arena_text(arena, buffer_text(&list));
}

/* The number of suspects, if the row is none of them. */
static size_t place_of(const struct circles *circles, int64_t row)
{
    const int64_t *found = bsearch(&row, circles->rows, circles->count, sizeof(row), row_number_order);

    return found ? (size_t)(found - circles->rows) : circles->count;
}

static bool read_ties(struct circles *circles, const struct reference *reference, struct arena *arena,
                      struct error *err)
{
    const char *stage = circles->transfer->part->stage_sql;

    for (size_t at = 0; at < circles->count; at += LIST_LIMIT) {
        AUTO(arena_free) struct arena scratch = {0};
        const char *sql = arena_printf(
            &scratch,
            "SELECT c." STAGE_ROW ", p." STAGE_ROW " FROM %s c JOIN %s p ON %s WHERE c." STAGE_ROW " IN (%s)",
            stage, stage, reference->staged,
            number_list(&scratch, circles->rows + at, MIN(circles->count - at, LIST_LIMIT)));
        struct rows found;

        if (!db_select(circles->transfer->target, &scratch, sql, NO_PARAMS, &found, err))
            return false;
        for (size_t i = 0; i < found.count; i++) {
            struct suspect *from = &circles->suspects[place_of(circles, rows_integer(&found, i, 0))];
            struct tie *tie = ARENA_NEW(arena, struct tie, 1);

            *tie = (struct tie){place_of(circles, rows_integer(&found, i, 1)), from->ties};
            from->ties = tie->to < circles->count ? tie : from->ties;
        }
    }
    return true;
}

/* Follows the ties from a suspect, and returns whether they lead back to it. */
static bool gather(struct circles *circles, size_t place)
{
    struct suspect *start = &circles->suspects[place];
    bool closed = false;

    start->gathered_for = start;
    circles->members[0] = circles->rows[place];
    circles->size = 1;
    for (size_t i = 0; i < circles->size; i++)
        for (const struct tie *tie = circles->suspects[place_of(circles, circles->members[i])].ties; tie;
             tie = tie->next) {
            struct suspect *next = &circles->suspects[tie->to];

            closed |= next == start;
            if (next->merged || next->gathered_for == start)
                continue;
            if (circles->size == LIST_LIMIT)
                return false;
            next->gathered_for = start;
            circles->members[circles->size++] = circles->rows[tie->to];
        }
    return closed;
}

static bool try_circle(void *context, int64_t first, int64_t last, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    struct circles *circles = context;

    (void)first, (void)last;
    circles->refused = false;
    return merge_where(
        circles->transfer,
        arena_printf(&arena, "s." STAGE_ROW " IN (%s)", number_list(&arena, circles->members, circles->size)),
        (int64_t)circles->size, err);
}

static bool note_refusal(void *context, int64_t row, struct error *err)
{
    (void)row, (void)err;
    ((struct circles *)context)->refused = true;
    return true;
}

bool circles_merge(struct transfer *transfer, struct buffer *suspects, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    struct circles circles = {transfer, (int64_t *)buffer_text(suspects),
                              .count = suspects->size / sizeof(int64_t)};
    size_t left = 0;

    if (transfer->target->dialect->checks_each_row)
        return true;
    qsort(circles.rows, circles.count, sizeof(int64_t), row_number_order);
    circles.suspects = ARENA_NEW(&arena, struct suspect, circles.count);
    for (const struct reference *each = transfer->part->deletion.references; each; each = each->next)
        if (each->staged && !read_ties(&circles, each, &arena, err))
            return false;
    for (size_t i = 0; i < circles.count; i++) {
        if (circles.suspects[i].merged || !gather(&circles, i))
            continue;
        if (!sift(transfer->target, &(struct sieve){try_circle, note_refusal, &circles}, 0, 0, err))
            return false;
        for (size_t member = 0; !circles.refused && member < circles.size; member++)
            circles.suspects[place_of(&circles, circles.members[member])].merged = true;
    }
    for (size_t i = 0; i < circles.count; i++)
        if (!circles.suspects[i].merged)
            circles.rows[left++] = circles.rows[i];
    suspects->size = left * sizeof(int64_t);
    return true;
}
