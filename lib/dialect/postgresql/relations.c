/* What PostgreSQL's catalogue says of tables together: schemas, foreign keys, partitions and inheritance. */
#include "dialect/postgresql/postgresql.h"

/* For table (?, ?): the tables `below` it, and the foreign `keys` to it or to any part of it. */
#define WITH_KEYS                                                                                                                     \
    "WITH RECURSIVE target AS (SELECT pg_catalog.to_regclass(quote_ident(?) || '.' || quote_ident(?))::oid AS oid),"                  \
    " below AS (SELECT oid FROM target UNION SELECT i.inhrelid FROM below JOIN pg_catalog.pg_inherits i ON i.inhparent = below.oid)," \
    " family AS (SELECT oid FROM below UNION SELECT pg_catalog.pg_partition_ancestors(oid) FROM target),"                             \
    " keys AS (SELECT oid, conrelid, confrelid, conkey, confkey, confdeltype IN ('c', 'n', 'd') AS cascades, condeferrable"           \
    "  FROM pg_catalog.pg_constraint WHERE confrelid IN (SELECT oid FROM family) AND conparentid = 0)"

/*
 * A table that inherits is listed as if it referred by its oid. A partition's own key is listed again for the
 * tables that it is part of, which have to be written in the same order.
 */
const char postgresql_list_references[] = WITH_KEYS
    ","
    " pairs AS (SELECT k.*, a.attname, b.attname AS referred FROM keys k CROSS JOIN unnest(k.conkey, k.confkey) u(own, other)"
    "  JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (k.conrelid, u.own)"
    "  JOIN pg_catalog.pg_attribute b ON (b.attrelid, b.attnum) = (k.confrelid, u.other)),"
    " refs AS (SELECT oid::text AS name, conrelid, attname, referred, cascades, condeferrable FROM pairs"
    "  UNION ALL SELECT whole.relid::oid || ' ' || columns, whole.relid::oid, attname, referred, false, bool_and(condeferrable)"
    "  FROM (SELECT *, (SELECT string_agg(attname || ' ' || referred, ' ' ORDER BY attname) FROM pairs o WHERE o.oid = pairs.oid)"
    "   AS columns FROM pairs) p, pg_catalog.pg_partition_ancestors(conrelid) whole WHERE whole.relid <> conrelid GROUP BY 1, 2, 3, 4"
    "  UNION ALL SELECT c.oid::text, c.oid, 'tableoid', 'tableoid', true, false FROM below JOIN pg_catalog.pg_class c USING (oid)"
    "  WHERE NOT c.relispartition AND c.oid <> (SELECT oid FROM target))"
    " SELECT name, n.nspname, c.relname, attname, referred, cascades::int, condeferrable::int, NULL, (attname = 'tableoid')::int FROM refs"
    " JOIN pg_catalog.pg_class c ON c.oid = conrelid JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace ORDER BY 1";

/* A cascade passes over the policies that our search for its rows has to obey. */
const char postgresql_hides_references[] = WITH_KEYS
    " SELECT format('Row security hides rows of %s. Use \"upsert\", or a login with BYPASSRLS.', conrelid::pg_catalog.regclass)"
    " FROM (SELECT conrelid FROM keys WHERE cascades UNION SELECT oid FROM below JOIN pg_catalog.pg_class USING (oid)"
    "  WHERE NOT relispartition AND oid <> (SELECT oid FROM target)) reached WHERE pg_catalog.row_security_active(conrelid)";

const char postgresql_list_heirs[] =
    "WITH RECURSIVE line AS (SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c"
    "  ON c.oid = inhparent AND c.relkind = 'r'"
    "  UNION SELECT line.inhparent, i.inhrelid FROM line JOIN pg_catalog.pg_inherits i ON i.inhparent = line.inhrelid)"
    " SELECT m.nspname, p.relname, n.nspname, h.relname FROM line"
    " JOIN pg_catalog.pg_class p ON p.oid = inhparent JOIN pg_catalog.pg_namespace m ON m.oid = p.relnamespace"
    " JOIN pg_catalog.pg_class h ON h.oid = inhrelid JOIN pg_catalog.pg_namespace n ON n.oid = h.relnamespace";

/* The schema is matched exactly, or else in another letter case. A queue's own is passed over. */
const char postgresql_list_schema[] =
    "SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"
    " WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.oid = (SELECT s.oid FROM pg_catalog.pg_namespace s,"
    " coalesce(CAST(? AS text), pg_catalog.current_schema()) wanted WHERE lower(s.nspname) = lower(wanted COLLATE \"C\")"
    " ORDER BY s.nspname <> wanted COLLATE \"C\" LIMIT 1) AND NOT (n.nspname = 'waybill' AND EXISTS ("
    "SELECT FROM pg_catalog.pg_class q WHERE q.relnamespace = n.oid AND q.relname = 'job_archive')) ORDER BY 2";
