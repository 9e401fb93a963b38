-- The start of an attempt: at one job, or at a bundle of them.

-- As lib/queue/job.c expects it.
CREATE OR REPLACE FUNCTION waybill.describe_attempt(j waybill.job, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    enqueuer constant oid := (SELECT oid FROM pg_roles WHERE rolname = j.enqueued_by);
    size constant integer := octet_length(j.payload::text);
BEGIN
    RETURN jsonb_build_object(
        'job', j.id, 'batch_id', j.batch_id, 'kind', j.kind, 'attempt', j.attempt,
        'claimed_us', (SELECT claimed_us FROM waybill.attempt WHERE id = j.id),
        'timeout_ms', CASE WHEN NOT j.settling THEN ceil(extract(epoch FROM j.timeout) * 1000)::bigint END,
        'payload', CASE WHEN size <= 1048576 THEN j.payload::text END, 'payload_size', size,
        'source', j.source_connection, 'target', j.target_connection,
        'in_doubt', j.doubt_from < j.attempt, 'ledger_id', j.ledger_id, 'last_try', j.try_count >= j.max_tries,
        'give_up', CASE WHEN j.settling THEN coalesce(j.give_up, 'out of tries') END,
        'undone_through', j.undone_through, 'oldest_generation', j.oldest_generation, 'mark', j.progress_mark,
        'enqueued_by', j.enqueued_by,
        'by_owner', pg_has_role(enqueuer, (SELECT nspowner FROM pg_namespace WHERE nspname = 'waybill'), 'MEMBER'),
        'roles', (SELECT jsonb_agg(rolname) FROM pg_roles
                  WHERE settings -> 'roles' <> '[]' AND settings -> 'roles' ? rolname AND pg_has_role(enqueuer, oid, 'MEMBER')));
END $$;

-- NULL if another session has the row.
CREATE OR REPLACE FUNCTION waybill.start_attempt(chosen bigint, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    SELECT * INTO j FROM waybill.job WHERE id = chosen AND (status IN ('ready', 'failed')) IS TRUE FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF j.status = 'failed' THEN
        UPDATE waybill.job SET status = 'ready' WHERE id = chosen;
    END IF;
    j.settling := j.give_up IS NOT NULL OR j.try_count >= j.max_tries;
    UPDATE waybill.job SET
        status = 'working', worker_id = settings ->> 'name', attempt = attempt + 1, settling = j.settling,
        try_count = try_count + (NOT j.settling)::integer, doubt_from = coalesce(doubt_from, attempt + 1),
        started_at = coalesce(started_at, now()), claimed_at = clock_timestamp(), phase = NULL, rows_sent = NULL
    WHERE id = chosen RETURNING * INTO j;
    RETURN waybill.describe_attempt(j, settings);
END $$;

-- A job in a bundle may be rolled back and run again, which `max_tries = 1` forbids.
CREATE OR REPLACE VIEW waybill.candidate AS
SELECT id, ctid AS version, status, parked, queue, priority, run_at, target_connection, enqueued_by,
    kind = 'sql' AND status = 'ready' AND try_count = 0 AND max_tries > 1 AND NOT is_long
    AND doubt_from IS NULL AND give_up IS NULL AND after IS NULL AND serial_key IS NULL
    AND (timeout < interval '10 s') IS NOT TRUE
    AND pg_column_size(payload) < 2000 AND pg_column_compression(payload) IS NULL AS may_bundle
FROM waybill.job;

-- Starts that job and those like it among the next `size`, up to the first that must run alone.
CREATE OR REPLACE FUNCTION waybill.start_bundle(head waybill.job, size integer, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    places tid[];
    items jsonb;
BEGIN
    SELECT array_agg(version) INTO places FROM (
        SELECT version, is_like, bool_and(may_bundle) OVER (ROWS UNBOUNDED PRECEDING) AS unbroken FROM (
            SELECT version, may_bundle, target_connection = head.target_connection AND enqueued_by = head.enqueued_by AS is_like
            FROM waybill.candidate
            WHERE status = 'ready' AND NOT parked AND queue = head.queue AND priority = head.priority
              AND (run_at, id) >= (head.run_at, head.id) AND run_at <= now()
            ORDER BY queue, priority, run_at, id LIMIT size FOR NO KEY UPDATE SKIP LOCKED) next) judged
    WHERE unbroken AND is_like;

    WITH started AS (
        UPDATE waybill.job j SET
            status = 'working', worker_id = settings ->> 'name', attempt = attempt + 1, settling = false, try_count = 1,
            doubt_from = attempt + 1, started_at = coalesce(started_at, now()), claimed_at = moment, phase = NULL
        FROM unnest(places) place WHERE j.ctid = place RETURNING id, batch_id, attempt, payload)
    SELECT jsonb_agg(jsonb_build_array(id, batch_id, attempt, payload::text)) INTO items FROM started;
    IF items IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT * INTO head FROM waybill.job WHERE id = (items #> '{0,0}')::bigint;
    RETURN waybill.describe_attempt(head, settings) || jsonb_build_object('bundle', items);
END $$;
