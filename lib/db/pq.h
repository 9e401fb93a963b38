/* The libpq driver. */
#pragma once

#include <libpq-fe.h>

#include "db/db.h"

/* Begins a script that must also run on a standby whose default isolation, SERIALIZABLE, it refuses. */
#define PQ_ANY_SERVER "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "

/* Close the connection even if this fails. */
bool pq_open(const struct login *login, struct db **db, struct error *err);
/* NULL if the connection goes through another driver. */
PGconn *pq_connection(struct db *db);
/* Records the result's error, or the connection's if the result has none. Always false. */
bool pq_fail(struct db *db, const PGresult *result, struct error *err);
/* After the server has dropped them. */
void pq_forget_prepared(struct db *db);
void pq_clear(PGresult **result);
