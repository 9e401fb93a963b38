/* The checks on a full stage's values that only the server can make. */
#include <inttypes.h>

#include "batch/convert.h"
#include "dialect/sql.h"
#include "transfer/transfer.h"

/* The server groups by the target's own collation, so keys that only it takes for equal are found too. */
bool stage_check_keys(struct transfer *transfer, struct error *err)
{
    AUTO(load_free) struct load load = {0};
    const struct plan *plan = &transfer->part->plan;
    struct arena *arena = &transfer->arena;
    const char *key = sql_each(transfer->target, arena, &plan->key, "@", ", ");
    const char *option = transfer->target->dialect->group_option;
    const char *names[2];
    struct rows twins;

    if (transfer->part->keys_distinct)
        return true;
    if (!sql_select_first(transfer->target, arena, 1,
                          arena_printf(arena,
                                       "%smin(" STAGE_ROW "), max(" STAGE_ROW ") FROM %s s WHERE " STAGE_ROW
                                       " > 0"
                                       " GROUP BY %s HAVING count(*) > 1 ORDER BY 2",
                                       option ? option : "", transfer->part->stage_sql,
                                       sql_staged_values(transfer->target, arena, &plan->key, false)),
                          &twins, err))
        return false;
    if (!twins.count)
        return true;
    load_init(&load, transfer);
    for (size_t i = 0; i < COUNT(names); i++) {
        if (!load_seek(&load, rows_integer(&twins, 0, i), err))
            return false;
        names[i] = plan_name_row(plan, rows_integer(&twins, 0, i), load.source.values, arena);
    }
    error_put(err, ERROR_DUPLICATE, "key column%s %s, %s: the target takes it for the same key as %s",
              plan->key.count > 1 ? "s" : "", key, names[1], names[0]);
    return error_hint(err,
                      "Remove one of them at the source, or use a key or a collation that tells them apart.");
}

static bool check_column_rounding(struct load *load, const struct column *column, struct error *err)
{
    struct transfer *transfer = load->transfer;
    struct arena *arena = &transfer->arena;
    const char *name = sql_name(transfer->target, arena, column->name);
    const char *bent = arena_printf(arena, " WHERE " STAGE_ROW " > 0 AND %s <> CAST(CAST(%s AS %s) AS %s)",
                                    name, name, column->declared, column->staged_as);
    struct rows rows;

    if (!sql_select_first(
            transfer->target, arena, transfer->part->payload.max_rejects + 1,
            arena_printf(arena, STAGE_ROW " FROM %s%s ORDER BY 1", transfer->part->stage_sql, bent), &rows,
            err))
        return false;
    for (size_t i = 0; i < rows.count; i++) {
        int64_t row = rows_integer(&rows, i, 0);

        if (!load_seek(load, row, err))
            return false;
        error_put(err, ERROR_VALUE,
                  "column \"%s\", %s: the target column (%s) would round, cut or rewrite the value",
                  column->name, plan_name_row(&transfer->part->plan, row, load->source.values, arena),
                  column->declared);
        error_put_hint(err, "Widen the target column, or allow it with \"convert\": {\"%s\": \"round\"}.",
                       column->name);
        if (!reject_row(transfer, row, load->source.values, err))
            return false;
    }
    return !rows.count || db_execute(transfer->target,
                                     arena_printf(arena, "UPDATE %s SET " STAGE_ROW " = -" STAGE_ROW "%s",
                                                  transfer->part->stage_sql, bent),
                                     NO_PARAMS, err);
}

bool stage_check_rounding(struct transfer *transfer, struct error *err)
{
    AUTO(load_free) struct load load = {0};
    const struct plan *plan = &transfer->part->plan;

    load_init(&load, transfer);
    for (const struct route *route = plan->routes; route < plan->routes + plan->source->width; route++)
        if (route->target && route->target->server_rounds && !(route->conversions & CONVERT_ROUND) &&
            !check_column_rounding(&load, route->target, err))
            return false;
    return true;
}
