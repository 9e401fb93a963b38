-- However a job leaves waybill.job, it arrives in waybill.job_archive.

CREATE OR REPLACE FUNCTION waybill.archive_job() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF OLD.status = 'working' OR OLD.status <> 'done' AND OLD.doubt_from IS NOT NULL THEN
        RAISE 'job % is working or unresolved, so it cannot be deleted', OLD.id
            USING ERRCODE = 'check_violation', HINT = 'Call waybill.abandon(id, reason), and wait for the job to end.';
    END IF;
    IF OLD.finished_at IS NULL THEN
        OLD.status := 'abandoned';
        OLD.abandon_reason := 'deleted';
        OLD.abandon_date := now();
        OLD.finished_at := now();
        DELETE FROM waybill.reject WHERE job_id = OLD.id;
    END IF;
    WITH history AS (
        DELETE FROM waybill.failure WHERE job_id = OLD.id RETURNING attempt, worker_id, failed_at, phase, error)
    INSERT INTO waybill.job_archive (
        id, batch_id, kind, payload, queue, priority, run_at, max_tries, timeout, dedupe_key, serial_key, after,
        status, worker_id, try_count, attempt, last_error, abandon_reason, abandon_date, reg_date, enqueued_by,
        schedule, result, manifest, started_at, finished_at, outcome, history)
    SELECT OLD.id, OLD.batch_id, OLD.kind, OLD.payload, OLD.queue, OLD.priority, OLD.run_at, OLD.max_tries,
        OLD.timeout, OLD.dedupe_key, OLD.serial_key, OLD.after, OLD.status, OLD.worker_id, OLD.try_count, OLD.attempt,
        OLD.last_error, OLD.abandon_reason, OLD.abandon_date, OLD.reg_date, OLD.enqueued_by, OLD.schedule,
        OLD.result, OLD.manifest,
        OLD.started_at, OLD.finished_at, CASE OLD.status WHEN 'done' THEN 'committed' ELSE 'incomplete' END,
        coalesce(jsonb_agg(history ORDER BY history.attempt), '[]')
    FROM history;
    IF OLD.attempt > 0 AND OLD.kind <> 'compare' AND OLD.target_connection IS NOT NULL THEN
        INSERT INTO waybill.prunable (batch_id, connection) VALUES (OLD.batch_id, OLD.target_connection)
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER archive_job AFTER DELETE ON waybill.job FOR EACH ROW EXECUTE FUNCTION waybill.archive_job();

CREATE OR REPLACE FUNCTION waybill.refuse_truncate() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'waybill.job cannot be truncated' USING ERRCODE = 'check_violation', HINT = 'DELETE archives the rows instead.';
END $$;

CREATE OR REPLACE TRIGGER refuse_truncate BEFORE TRUNCATE ON waybill.job
FOR EACH STATEMENT EXECUTE FUNCTION waybill.refuse_truncate();

-- One small batch of each kind, so that no daemon's lease waits for it. Returns whether there is more to do.
CREATE OR REPLACE FUNCTION waybill.archive_some(settings jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    batch_size constant integer := 500;
    old_jobs constant bigint[] := ARRAY(
        SELECT id FROM waybill.job WHERE finished_at < now() - (settings ->> 'archive_after')::interval
        ORDER BY finished_at LIMIT batch_size FOR UPDATE SKIP LOCKED);
    expired constant bigint[] := ARRAY(
        SELECT id FROM waybill.job_archive WHERE archived_at < now() - (settings ->> 'archive_retention')::interval
        ORDER BY archived_at LIMIT batch_size FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM waybill.job WHERE id = ANY (old_jobs);
    DELETE FROM waybill.reject WHERE ctid = ANY (ARRAY(SELECT ctid FROM waybill.reject WHERE job_id = ANY (expired) LIMIT 20000));
    DELETE FROM waybill.job_archive a WHERE id = ANY (expired) AND NOT EXISTS (SELECT FROM waybill.reject WHERE job_id = a.id);
    RETURN cardinality(old_jobs) = batch_size OR expired <> '{}';
END $$;

-- A transaction of its own: an archive that is slow, locked or broken stops nothing else.
CREATE OR REPLACE FUNCTION waybill.archive(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    more boolean;
BEGIN
    more := waybill.archive_some(settings);
    PERFORM waybill.note_chore('archiver', NULL);
    RETURN jsonb_build_object('more', more);
EXCEPTION WHEN OTHERS THEN
    PERFORM waybill.note_chore('archiver', SQLERRM);
    RETURN '{}';
END $$;

-- Claims the removal of some ledger rows from one target. One that fails is tried again after an hour.
CREATE OR REPLACE FUNCTION waybill.claim_pruning(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    token constant uuid := gen_random_uuid();
    target text;
    batches uuid[];
BEGIN
    FOR target IN SELECT jsonb_array_elements_text(settings -> 'targets') EXCEPT SELECT connection FROM waybill.outage LOOP
        batches := ARRAY(
            SELECT batch_id FROM (
                SELECT batch_id, swept_at FROM waybill.prunable
                WHERE connection = target AND archived_at < now() - (settings ->> 'prune_after')::interval
                ORDER BY archived_at LIMIT 500 FOR UPDATE SKIP LOCKED) oldest
            WHERE (swept_at > now() - interval '1 hour') IS NOT TRUE);
        CONTINUE WHEN batches = '{}';
        UPDATE waybill.prunable SET sweep = token, swept_at = now() WHERE batch_id = ANY (batches);
        RETURN jsonb_build_object('kind', 'sweep', 'job', 0, 'batch_id', token, 'attempt', 0, 'target', target,
                                  'prune', batches);
    END LOOP;
    RETURN NULL;
END $$;
