/* The JSON that a job leaves for people to read. */
#pragma once

#include "base/json.h"
#include "batch/value.h"

/* Takes one table's result. With a `label` it goes under "tables", and its counts are added to the job's. */
void result_add(json_t *result, const char *label, json_t *of_table);
const char *result_text(const json_t *result, struct arena *arena);
/* A long value is given by its beginning, and text that jsonb cannot hold by its bytes. */
json_t *value_to_json(struct value value);
/* A `sql` job's result. Takes the list of each step's count. */
json_t *result_of_steps(json_t *counts);
