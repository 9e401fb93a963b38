/* From the stage into the target table. UPDATE then INSERT matches by the key alone, whatever else is unique.
 */
#include <inttypes.h>

#include "dialect/sql.h"
#include "transfer/transfer.h"

/* A row may fail only because one that it refers to comes later. This many beyond max_rejects get a second
 * try. */
#define SPARE_SUSPECTS 200

struct merge {
    struct transfer *transfer;
    struct tally *tally;
    const struct error *failure;
    struct buffer suspects; /* row numbers */
    int64_t culprit;        /* the first row that failed just as the whole batch did */
    struct load load;
};

bool merge_matches_rows(const struct transfer *transfer)
{
    enum mode mode = transfer->payload.mode;

    return mode == MODE_UPSERT || mode == MODE_MIRROR ||
           (mode == MODE_REPLACE && transfer->payload.max_rejects);
}

/* A key's text is set too, as the target may match it whatever its case. */
static struct column_list updated_columns(const struct plan *plan, struct arena *arena)
{
    struct column_list list = {ARENA_NEW(arena, const struct column *, plan->columns.count), 0};

    for (size_t i = 0; i < plan->columns.count; i++) {
        const struct column *column = plan->columns.items[i];

        if (column_list_index(&plan->key, column) == plan->key.count || column->type.kind == TYPE_TEXT ||
            column->type.kind == TYPE_OTHER)
            list.items[list.count++] = column;
    }
    return list;
}

static bool merge_rows(void *context, int64_t first, int64_t last, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    AUTO(buffer_free) struct buffer sql = {0};
    struct merge *merge = context;
    struct db *db = merge->transfer->target;
    const struct plan *plan = &merge->transfer->plan;
    const struct update update = {
        .target = plan->target_sql,
        .stage = merge->transfer->stage_sql,
        .match = sql_each(db, &arena, &plan->key, "t.@ = s.@", " AND "),
        .range = arena_printf(&arena, "s." STAGE_ROW " BETWEEN %" PRId64 " AND %" PRId64, first, last),
        .columns = updated_columns(plan, &arena),
    };
    bool matching = merge_matches_rows(merge->transfer);
    int64_t updated = 0;
    int64_t inserted;

    if (matching && update.columns.count) {
        db->dialect->add_update(db, &sql, &update);
        if (!db_change(db, buffer_text(&sql), NO_PARAMS, &updated, err))
            return false;
    }
    sql.size = 0;
    buffer_printf(&sql, "%s %s (%s)%s SELECT %s FROM %s s", db->dialect->insert, update.target,
                  sql_each(db, &arena, &plan->columns, "@", ", "), db->dialect->insert_option,
                  sql_each(db, &arena, &plan->columns, "s.@", ", "), update.stage);
    if (matching)
        buffer_printf(&sql, " LEFT JOIN %s t ON %s WHERE t.%s IS NULL AND %s", update.target, update.match,
                      sql_name(db, &arena, plan->key.items[0]->name), update.range);
    else
        buffer_printf(&sql, " WHERE %s", update.range);
    if (!db_change(db, buffer_text(&sql), NO_PARAMS, &inserted, err) || !plan_check_deferred(db, plan, err))
        return false;
    merge->tally->updated += updated;
    merge->tally->inserted += inserted;
    return true;
}

static bool explain_refusal(struct merge *merge, int64_t row, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    struct transfer *transfer = merge->transfer;
    struct db *db = transfer->target;
    struct error refusal = *err;

    if (!load_seek(&merge->load, row, err))
        return false;
    const char *columns = db->dialect->constraint_columns
                              ? db->dialect->constraint_columns(db, &arena, &transfer->plan.target, &refusal)
                              : NULL;

    *err = refusal;
    error_put_context(err, "%s%s%s%s", columns ? "columns " : "", columns ? columns : "", columns ? ", " : "",
                      plan_name_row(&transfer->plan, row, merge->load.source.values, &arena));
    if (!*err->hint)
        error_put_hint(
            err, "Correct the row or the target, then retry the job; \"max_rejects\" sets such rows aside.");
    return true;
}

static bool refuse_row(void *context, int64_t row, struct error *err)
{
    struct merge *merge = context;

    return explain_refusal(merge, row, err) &&
           reject_row(merge->transfer, row, merge->load.source.values, err);
}

static bool suspect_row(void *context, int64_t row, struct error *err)
{
    struct merge *merge = context;

    if (!merge->culprit && strcmp(err->message, merge->failure->message) == 0)
        merge->culprit = row;
    buffer_add(&merge->suspects, &row, sizeof(row));
    if ((int64_t)(merge->suspects.size / sizeof(row)) <=
        merge->transfer->payload.max_rejects + SPARE_SUSPECTS)
        return true;

    *err = *merge->failure;
    if (merge->culprit && !explain_refusal(merge, merge->culprit, err))
        return false;
    err->from_server = false;
    return merge->transfer->payload.max_rejects
               ? error_wrap(err, "more rows are bad than \"max_rejects\" allows")
               : false;
}

/* Tries each suspect alone. Those that fail again go to `refused`. */
static bool retry_suspects(struct merge *merge, bool backwards,
                           bool (*refused)(void *, int64_t, struct error *), struct error *err)
{
    AUTO(buffer_free) struct buffer suspects = merge->suspects;
    size_t count = suspects.size / sizeof(int64_t);

    merge->suspects = (struct buffer){0};
    for (size_t i = 0; i < count; i++) {
        int64_t row;

        memcpy(&row, suspects.data + (backwards ? count - 1 - i : i) * sizeof(row), sizeof(row));
        if (!sift(merge->transfer->target, &(struct sieve){merge_rows, refused, merge}, row, row, err))
            return false;
    }
    return true;
}

static bool merge_carefully(struct merge *merge, int64_t rows, struct error *err)
{
    struct transfer *transfer = merge->transfer;
    bool descending = false;
    size_t before;

    if (!transfer->target->dialect->stage_row_indexed &&
        !db_execute(transfer->target,
                    arena_printf(&transfer->arena, "CREATE INDEX ON %s (" STAGE_ROW ")", transfer->stage_sql),
                    NO_PARAMS, err))
        return false;
    if (!sift(transfer->target, &(struct sieve){merge_rows, suspect_row, merge}, 1, rows, err))
        return false;
    do {
        before = merge->suspects.size;
        descending = !descending;
        if (!retry_suspects(merge, true, suspect_row, err))
            return false;
    } while (merge->suspects.size < before);
    return retry_suspects(merge, descending, refuse_row, err);
}

bool merge_stage(struct transfer *transfer, const struct error *failure, struct tally *tally,
                 struct error *err)
{
    struct merge merge = {.transfer = transfer, .tally = tally, .failure = failure};
    int64_t rows = spool_totals(transfer->spool).rows;

    load_init(&merge.load, transfer);
    bool merged = failure ? merge_carefully(&merge, rows, err) : merge_rows(&merge, 1, rows, err);

    load_free(&merge.load);
    buffer_free(&merge.suspects);
    return merged;
}
