/*
 * From the stage into the target table. UPDATE then INSERT matches by the key alone, whatever else is
 * unique.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "dialect/sql.h"
#include "transfer/transfer.h"

/* A row may fail only because one that it refers to comes later. This many beyond max_rejects get a second
 * try. */
#define SPARE_SUSPECTS 200

/* Below this many rows, to find the changes first saves less than its round trip costs. */
#define FEWEST_TO_NARROW 10000
#define MOST_CHANGES 200000

struct merge {
    struct transfer *transfer;
    struct buffer suspects; /* row numbers */
    int64_t culprit;        /* the first row that failed just as the whole batch did */
    struct load load;
};

/* A plain upsert finds rows through the target's primary key. Otherwise there may be no index but the
 * stage's. */
bool merge_indexes_stage(const struct transfer *transfer)
{
    return transfer->target->dialect->index_stage && payload_matches_rows(&transfer->part->payload) &&
           (payload_deletes(&transfer->part->payload) || transfer->part->payload.key.count);
}

/*
 * Some of a key is set too: text may have matched in another case, and a timestamp may otherwise set itself.
 */
static struct column_list updated_columns(const struct plan *plan, struct arena *arena)
{
    struct column_list list = {ARENA_NEW(arena, const struct column *, plan->columns.count), 0};

    for (size_t i = 0; i < plan->columns.count; i++) {
        const struct column *column = plan->columns.items[i];

        if (!column->fixed && (column_list_index(&plan->key, column) == plan->key.count ||
                               (column->type.kind != TYPE_INTEGER && !plan->dialect->keeps_keys)))
            list.items[list.count++] = column;
    }
    return list;
}

static bool check_fixed_columns(struct db *db, const struct plan *plan, const struct update *update,
                                struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};

    for (size_t i = 0; i < plan->columns.count; i++) {
        const struct column_list one = {&plan->columns.items[i], 1};
        bool differs;

        if (!(*one.items)->fixed || column_list_index(&plan->key, *one.items) < plan->key.count)
            continue;
        if (!sql_any_joined(db,
                            arena_printf(&arena, "%s s JOIN %s t ON %s WHERE %s AND %s", update->stage,
                                         update->target, update->match, update->range,
                                         sql_each(db, &arena, &one, "t.@ <> s.@", "")),
                            &differs, err))
            return false;
        if (differs) {
            error_put(err, ERROR_CONSTRAINT, "column \"%s\" is an identity that the target will not change",
                      (*one.items)->name);
            err->from_server = true;
            return error_hint(err, "Leave it out of \"columns\", or let the target column be updated.");
        }
    }
    return true;
}

static void add_insert(struct transfer *transfer, struct buffer *sql, const struct update *update)
{
    AUTO(arena_free) struct arena arena = {0};
    struct db *db = transfer->target;
    const struct column_list *columns = &transfer->part->plan.columns;

    buffer_printf(sql, "INSERT%s INTO %s (%s)%s SELECT %s FROM %s s WHERE %s", update->on_conflict,
                  update->target, sql_each(db, &arena, columns, "@", ", "), db->dialect->insert_option,
                  sql_staged_values(db, &arena, columns, false), update->stage, update->range);
    if (merge_indexes_stage(transfer))
        buffer_printf(
            sql, " AND s." STAGE_ROW " NOT IN (SELECT s." STAGE_ROW " FROM %s s JOIN %s t ON %s WHERE %s)",
            update->stage, update->target, update->match, update->range);
    else if (payload_matches_rows(&transfer->part->payload))
        buffer_printf(sql, " AND NOT EXISTS (SELECT 1 FROM %s t WHERE %s)", update->target, update->match);
}

/* Where a tenth of the rows or fewer are new or changed, one read finds them, and the writes visit only
 * those. */
static bool narrow_to_changes(struct transfer *transfer, int64_t rows, struct update *update,
                              struct arena *arena, struct error *err)
{
    AUTO(buffer_free) struct buffer sql = {0};
    struct db *db = transfer->target;
    const struct plan *plan = &transfer->part->plan;
    const char *address = db->dialect->row_address ? db->dialect->row_address : STAGE_ROW;
    const char *quote = db->dialect->row_address ? "'" : "";
    int64_t limit =
        MIN(rows / 10, db->row_limit ? MIN((int64_t)db->row_limit / 32, MOST_CHANGES) : MOST_CHANGES);
    struct rows changes;

    /* By another key than its own, the target may have no index. */
    if (!db->dialect->add_differs || rows < FEWEST_TO_NARROW || transfer->part->failure ||
        (db->dialect->index_stage && plan->payload->key.count))
        return true;
    buffer_printf(&sql, "s.%s FROM %s s LEFT JOIN %s t ON %s WHERE %s AND (t.%s IS NULL OR ", address,
                  update->stage, update->target, update->match, update->range,
                  sql_name(db, arena, plan->key.items[0]->name));
    db->dialect->add_differs(db, &sql, &update->columns);
    buffer_add_byte(&sql, ')');
    if (!sql_select_first(db, arena, limit + 1, buffer_text(&sql), &changes, err))
        return false;
    if ((int64_t)changes.count > limit)
        return true;
    sql.size = 0;
    for (size_t i = 0; i < changes.count; i++)
        buffer_printf(&sql, "%s%s%s%s", separator(i, ","), quote, rows_text(&changes, i, 0), quote);
    update->range = changes.count ? arena_printf(arena, "s.%s IN (%s)", address, buffer_text(&sql)) : "1 = 0";
    return true;
}

static bool merge_rows(void *context, int64_t first, int64_t last, struct error *err)
{
    AUTO(arena_free) struct arena arena = {0};
    AUTO(buffer_free) struct buffer sql = {0};
    struct merge *merge = context;
    struct db *db = merge->transfer->target;
    const struct plan *plan = &merge->transfer->part->plan;
    struct update update = {
        .target = plan->target_sql,
        .stage = merge->transfer->part->stage_sql,
        .on_conflict = plan->target.on_conflict ? plan->target.on_conflict : "",
        .match = sql_staged_match(db, &arena, &plan->key, "t"),
        .range = arena_printf(&arena, "s." STAGE_ROW " BETWEEN %" PRId64 " AND %" PRId64, first, last),
        .columns = updated_columns(plan, &arena),
    };
    bool updating = payload_matches_rows(plan->payload) && plan->payload->mode != MODE_APPEND;
    int64_t updated = 0;
    int64_t inserted;

    if (updating && !check_fixed_columns(db, plan, &update, err))
        return false;
    if (updating && update.columns.count) {
        if (!narrow_to_changes(merge->transfer, last - first + 1, &update, &arena, err))
            return false;
        db->dialect->add_update(db, &sql, &update);
        if (!db_change(db, buffer_text(&sql), NO_PARAMS, &updated, err))
            return false;
    }
    sql.size = 0;
    add_insert(merge->transfer, &sql, &update);
    if (!db_change(db, buffer_text(&sql), NO_PARAMS, &inserted, err) ||
        !apply_check_deferred(merge->transfer, err))
        return false;
    merge->transfer->part->tally.updated += updated;
    merge->transfer->part->tally.inserted += inserted;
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
    const char *columns =
        db->dialect->constraint_columns
            ? db->dialect->constraint_columns(db, &arena, &transfer->part->plan.target, &refusal)
            : NULL;

    *err = refusal;
    error_put_context(err, "%s%s%s%s", columns ? "columns " : "", columns ? columns : "", columns ? ", " : "",
                      plan_name_row(&transfer->part->plan, row, merge->load.source.values, &arena));
    if (!*err->hint && err->code == ERROR_DUPLICATE && transfer->part->payload.mode == MODE_APPEND)
        error_put_hint(
            err, "To update rows that are there already, use \"mode\": \"upsert\". Otherwise correct the "
                 "row, then retry the job; \"max_rejects\" sets such rows aside.");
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

    if (!merge->culprit && strcmp(err->message, merge->transfer->part->failure->message) == 0)
        merge->culprit = row;
    buffer_add(&merge->suspects, &row, sizeof(row));
    if ((int64_t)(merge->suspects.size / sizeof(row)) <=
        merge->transfer->part->payload.max_rejects + SPARE_SUSPECTS)
        return true;

    *err = *merge->transfer->part->failure;
    if (merge->culprit && !explain_refusal(merge, merge->culprit, err))
        return false;
    err->from_server = false;
    return merge->transfer->part->payload.max_rejects
               ? error_wrap(err, "more rows are bad than \"max_rejects\" allows")
               : false;
}

static int by_number(const void *left, const void *right)
{
    return (*(const int64_t *)left > *(const int64_t *)right) -
           (*(const int64_t *)left < *(const int64_t *)right);
}

/* Tries each suspect alone, from the last to the first or in order. Those that fail again go to `refused`. */
static bool retry_suspects(struct merge *merge, bool backwards,
                           bool (*refused)(void *, int64_t, struct error *), struct error *err)
{
    AUTO(buffer_free) struct buffer suspects = merge->suspects;
    int64_t *rows = (int64_t *)buffer_text(&suspects);
    size_t count = suspects.size / sizeof(*rows);

    merge->suspects = (struct buffer){0};
    qsort(rows, count, sizeof(*rows), by_number);
    for (size_t i = 0; i < count; i++) {
        int64_t row = rows[backwards ? count - 1 - i : i];

        if (!sift(merge->transfer->target, &(struct sieve){merge_rows, refused, merge}, row, row, err))
            return false;
    }
    return true;
}

static bool merge_carefully(struct merge *merge, int64_t rows, struct error *err)
{
    struct transfer *transfer = merge->transfer;
    size_t before = SIZE_MAX;

    if (!sift(transfer->target, &(struct sieve){merge_rows, suspect_row, merge}, 1, rows, err))
        return false;
    /* To and fro, since a chain of references may run either way. */
    for (bool backwards = true; merge->suspects.size < before; backwards = !backwards) {
        before = merge->suspects.size;
        if (!retry_suspects(merge, backwards, suspect_row, err))
            return false;
    }
    return retry_suspects(merge, false, refuse_row, err);
}

bool merge_stage(void *context, struct error *err)
{
    struct transfer *transfer = context;
    struct merge merge = {.transfer = transfer};
    int64_t rows = part_totals(transfer).rows;

    load_init(&merge.load, transfer);
    bool merged =
        transfer->part->failure ? merge_carefully(&merge, rows, err) : merge_rows(&merge, 1, rows, err);

    load_free(&merge.load);
    buffer_free(&merge.suspects);
    return merged;
}
