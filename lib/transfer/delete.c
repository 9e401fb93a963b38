/* What `replace` and `mirror` remove from the target, and the guards around that. */
#include "dialect/sql.h"
#include "dialect/tables.h"
#include "transfer/transfer.h"

/* How deep a table's references to itself are followed, where leaves must be deleted first. */
#define DEPTH_LIMIT 100

static const char *extend(struct arena *arena, const char *list, const char *between, const char *item)
{
    return list ? arena_printf(arena, "%s%s%s", list, between, item) : item;
}

static void add_column(struct transfer *transfer, struct reference *reference, const char *own,
                       const char *referred)
{
    struct arena *arena = &transfer->arena;

    own = sql_name(transfer->target, arena, own ? own : "");
    referred = sql_name(transfer->target, arena, referred ? referred : "");
    reference->columns = extend(arena, reference->columns, ", ", own);
    reference->referred_columns = extend(arena, reference->referred_columns, ", ", referred);
    reference->referring = extend(
        arena, reference->referring, " AND ",
        arena_printf(arena, "waybill_child.%s = %s.%s", own, transfer->part->plan.target_sql, referred));
    reference->match = extend(arena, reference->match, " AND ",
                              arena_printf(arena, "waybill_doomed.%s = %s.%s", referred,
                                           sql_table(transfer->target, arena, &reference->table), own));
}

bool delete_prepare(struct transfer *transfer, struct error *err)
{
    struct deletion *deletion = &transfer->part->deletion;
    const struct table_name *target = &transfer->part->plan.target.name;
    struct rows rows = {0};

    *deletion = (struct deletion){0};
    if ((payload_deletes(&transfer->part->payload) || transfer->part_count > 1) &&
        !tables_references(transfer->target, &transfer->arena, target, &rows, err))
        return false;
    for (size_t i = 0; i < rows.count; i++) {
        struct reference *reference = deletion->references;

        if (!reference || strcmp(reference->name, rows_text(&rows, i, REFERENCE_NAME)) != 0) {
            reference = ARENA_NEW(&transfer->arena, struct reference, 1);
            *reference = (struct reference){
                .name = rows_text(&rows, i, REFERENCE_NAME),
                .table = {.schema = rows_text(&rows, i, REFERENCE_SCHEMA),
                          .table = rows_text(&rows, i, REFERENCE_TABLE)},
                .cascades = rows_integer(&rows, i, REFERENCE_CASCADES),
                .deferrable = rows_integer(&rows, i, REFERENCE_DEFERRABLE),
                .next = deletion->references,
            };
            reference->to_itself = table_name_equal(&reference->table, target);
            deletion->references = reference;
            deletion->only_after_merge |=
                reference->to_itself && payload_matches_rows(&transfer->part->payload);
            deletion->after_merge = deletion->only_after_merge;
        }
        add_column(transfer, reference, rows_text(&rows, i, REFERENCE_COLUMN),
                   rows_text(&rows, i, REFERENCE_REFERRED_COLUMN));
    }
    return true;
}

/* The condition on a target row that is to go. Rows set aside have left their keys in the stage, so they
 * delete nothing. */
static const char *doomed_condition(struct transfer *transfer)
{
    const struct plan *plan = &transfer->part->plan;

    if (!payload_matches_rows(&transfer->part->payload))
        return "1 = 1";
    /* Not every engine lets a DELETE give its table an alias. */
    return arena_printf(&transfer->arena, "NOT EXISTS (SELECT 1 FROM %s s WHERE %s)",
                        transfer->part->stage_sql,
                        sql_staged_match(transfer->target, &transfer->arena, &plan->key, plan->target_sql));
}

static bool has_rows(struct transfer *transfer, const char *table, const char *condition, bool *any,
                     struct error *err)
{
    return sql_any_joined(transfer->target, arena_printf(&transfer->arena, "%s WHERE %s", table, condition),
                          any, err);
}

static bool check_cascade(struct transfer *transfer, const struct reference *reference, const char *doomed,
                          struct error *err)
{
    struct arena *arena = &transfer->arena;
    const char *affected =
        arena_printf(arena, "EXISTS (SELECT 1 FROM (SELECT %s FROM %s WHERE %s) waybill_doomed WHERE %s)",
                     reference->referred_columns, transfer->part->plan.target_sql, doomed, reference->match);
    bool any;

    if (reference->to_itself)
        affected = arena_printf(arena, "NOT (%s) AND %s", doomed, affected);
    if (!has_rows(transfer, sql_table(transfer->target, arena, &reference->table), affected, &any, err))
        return false;
    if (!any)
        return true;
    error_put(err, ERROR_TARGET, "deleting from \"%s\" would cascade into rows of \"%s\"",
              transfer->part->plan.target.name.table, reference->table.table);
    return error_hint(err, "Use \"upsert\", or first remove the rows that depend on those to be deleted.");
}

static bool check_none_hidden(struct transfer *transfer, struct error *err)
{
    const struct table_name *target = &transfer->part->plan.target.name;
    const char *sql = transfer->target->dialect->hides_references;
    struct rows cure = {0};

    if (sql && !db_select(transfer->target, &transfer->arena, sql,
                          PARAMS(value_text(target->schema), value_text(target->table)), &cure, err))
        return false;
    if (!cure.count)
        return true;
    error_put(err, ERROR_FORBIDDEN,
              "deleting from \"%s\" could cascade through a foreign key that this login cannot see",
              target->table);
    return error_hint(err, "%s", rows_text(&cure, 0, 0));
}

static bool delete_where(struct transfer *transfer, const char *condition, struct tally *tally,
                         struct error *err)
{
    int64_t deleted;

    if (db_change(transfer->target,
                  arena_printf(&transfer->arena, "DELETE FROM %s WHERE %s", transfer->part->plan.target_sql,
                               condition),
                  NO_PARAMS, &deleted, err)) {
        tally->deleted += deleted;
        return true;
    }
    if (is_row_error(err))
        error_put_hint(err, "Rows that others refer to cannot be deleted; \"upsert\" deletes none.");
    err->from_server = false;
    return error_wrap(err, "could not delete from \"%s\"", transfer->part->plan.target.name.table);
}

static bool delete_leaves(struct transfer *transfer, const char *doomed, struct tally *tally,
                          struct error *err)
{
    const char *leaves = doomed;
    int64_t before = -1;

    for (const struct reference *each = transfer->part->deletion.references; each; each = each->next)
        if (each->to_itself)
            leaves = arena_printf(
                &transfer->arena,
                "%s AND ((%s) IN (SELECT * FROM (SELECT DISTINCT %s FROM %s) referring)) IS NOT TRUE", leaves,
                each->referred_columns, each->columns, transfer->part->plan.target_sql);
    for (int depth = 0; leaves != doomed && tally->deleted > before && depth < DEPTH_LIMIT; depth++) {
        before = tally->deleted;
        if (!delete_where(transfer, leaves, tally, err))
            return false;
    }
    return true;
}

static bool delete_checked(struct transfer *transfer, const char *doomed, struct tally *tally,
                           struct error *err)
{
    return (!transfer->target->dialect->checks_each_row || delete_leaves(transfer, doomed, tally, err)) &&
           delete_where(transfer, doomed, tally, err);
}

/* A key that this login cannot see may cascade. A trial shows that none forbids the delete; the real one sets
 * none off. */
static bool delete_without_cascades(struct transfer *transfer, const char *doomed, struct tally *tally,
                                    struct error *err)
{
    struct db *db = transfer->target;
    struct error restoring;

    if (!savepoint_set(db, err) || !delete_checked(transfer, doomed, &(struct tally){0}, err) ||
        !savepoint_undo(db, err))
        return false;

    bool deleted = db_execute(db, db->dialect->references_off, NO_PARAMS, err) &&
                   delete_where(transfer, doomed, tally, err);
    if (!db_execute(db, db->dialect->references_on, NO_PARAMS, &restoring))
        link_cut(db->link);
    return deleted;
}

/* Before the merge, a row that others of the batch still refer to has to stay. */
static const char *unreferenced(struct transfer *transfer, const char *doomed)
{
    for (const struct reference *each = transfer->part->deletion.references; each; each = each->next)
        if (each->in_batch)
            doomed = arena_printf(
                &transfer->arena, "%s AND NOT EXISTS (SELECT 1 FROM %s waybill_child WHERE %s)", doomed,
                sql_table(transfer->target, &transfer->arena, &each->table), each->referring);
    return doomed;
}

bool delete_rows(struct transfer *transfer, bool merged, struct error *err)
{
    const struct deletion *deletion = &transfer->part->deletion;
    struct tally *tally = &transfer->part->tally;
    bool any_doomed;

    if (!payload_deletes(&transfer->part->payload) ||
        (merged ? !deletion->after_merge : deletion->only_after_merge))
        return true;

    const char *doomed = doomed_condition(transfer);
    if (!merged && deletion->after_merge)
        doomed = unreferenced(transfer, doomed);

    if (!has_rows(transfer, transfer->part->plan.target_sql, doomed, &any_doomed, err))
        return false;
    if (!any_doomed)
        return true;
    if (!part_totals(transfer).rows && !transfer->part->payload.allow_empty) {
        error_put(err, ERROR_EMPTY, "the source is empty, and %s would delete the rows of \"%s\"",
                  mode_name(transfer->part->payload.mode), transfer->part->plan.target.name.table);
        return error_hint(err, "If that is meant, set \"allow_empty\": true.");
    }
    if (!check_none_hidden(transfer, err))
        return false;
    for (const struct reference *each = deletion->references; each; each = each->next)
        if (each->cascades && !check_cascade(transfer, each, doomed, err))
            return false;

    const char *sees_all = transfer->target->dialect->sees_all_references;
    struct rows seen = {.count = 1};
    if (sees_all && !db_select(transfer->target, &transfer->arena, sees_all, NO_PARAMS, &seen, err))
        return false;
    return seen.count ? delete_checked(transfer, doomed, tally, err)
                      : delete_without_cascades(transfer, doomed, tally, err);
}
