-- However a job leaves waybill.job, it arrives in waybill.job_archive.

CREATE OR REPLACE FUNCTION waybill.archive_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
        result, manifest, started_at, finished_at, outcome, history)
    SELECT OLD.id, OLD.batch_id, OLD.kind, OLD.payload, OLD.queue, OLD.priority, OLD.run_at, OLD.max_tries,
        OLD.timeout, OLD.dedupe_key, OLD.serial_key, OLD.after, OLD.status, OLD.worker_id, OLD.try_count, OLD.attempt,
        OLD.last_error, OLD.abandon_reason, OLD.abandon_date, OLD.reg_date, OLD.enqueued_by, OLD.result, OLD.manifest,
        OLD.started_at, OLD.finished_at, CASE OLD.status WHEN 'done' THEN 'committed' ELSE 'incomplete' END,
        coalesce(jsonb_agg(history ORDER BY history.attempt), '[]')
    FROM history;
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
