/*
 * The mark that the deep check leaves on a target whose dialect needs it. It names the server and the
 * driver.
 */
#pragma once

#include "dialect/dialect.h"

#define PROOF_TABLE "waybill_proof"

/* Fails with ERROR_TARGET if the connection needs a mark and has none. */
bool proof_require(struct db *db, const char *connection, struct error *err);
/* Leaves the mark, or with `passed` off takes it away. */
bool proof_record(struct db *db, bool passed, struct error *err);
