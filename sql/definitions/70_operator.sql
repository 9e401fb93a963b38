-- The operator's actions. They run with the schema owner's rights, so each checks its caller.

CREATE OR REPLACE FUNCTION waybill.caller() RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN CASE current_setting('role') WHEN 'none' THEN session_user ELSE current_setting('role')::name END;

-- A level of access is SELECT on its badge, so that it follows role membership like any other privilege.
CREATE OR REPLACE VIEW waybill.reader_badge AS SELECT;
CREATE OR REPLACE VIEW waybill.operator_badge AS SELECT;

CREATE OR REPLACE FUNCTION waybill.require_operator() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_table_privilege(waybill.caller(), 'waybill.operator_badge', 'SELECT') THEN
        RAISE 'role "%" may not operate the queue', waybill.caller() USING ERRCODE = 'insufficient_privilege',
            HINT = 'The schema''s owner can allow it with waybill.grant_access(role, ''operate'').';
    END IF;
END $$;

-- Locks a job that is the caller's own, or for an operator any job.
CREATE OR REPLACE FUNCTION waybill.lock_job(wanted bigint) RETURNS waybill.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    IF NOT EXISTS (SELECT FROM waybill.job WHERE id = wanted AND enqueued_by = waybill.caller()) THEN
        PERFORM waybill.require_operator();
    END IF;
    SELECT * INTO j FROM waybill.job WHERE id = wanted FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'job % %', wanted, coalesce((SELECT 'has been archived' FROM waybill.job_archive WHERE id = wanted),
                                          'does not exist') USING HINT = 'Give the id of a row in waybill.job.';
    END IF;
    RETURN j;
END $$;

-- Returns the job's status now. Where the batch may have been applied, a daemon asks the target first.
CREATE OR REPLACE FUNCTION waybill.abandon(id bigint, reason text DEFAULT 'by operator') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job := waybill.lock_job(id);
BEGIN
    IF j.finished_at IS NOT NULL THEN
        RAISE 'job % is already %', id, j.status USING HINT = 'Only an unfinished job can be abandoned.';
    ELSIF j.halfway THEN
        RAISE 'job % committed part of its work, so it cannot be abandoned', id
            USING HINT = 'Look at the target, then call waybill.resolve(id, outcome, note).';
    END IF;
    reason := coalesce(nullif(reason, ''), 'by operator');
    IF j.status <> 'working' AND j.doubt_from IS NULL THEN
        UPDATE waybill.job o SET status = 'abandoned', abandon_reason = reason WHERE o.id = j.id;
        j.status := 'abandoned';
    ELSE
        UPDATE waybill.job o SET give_up = reason, run_at = least(run_at, now()) WHERE o.id = j.id;
    END IF;
    PERFORM pg_notify('waybill', '');
    RETURN j.status;
END $$;

-- Starts an abandoned job afresh, or ends a failed one's wait.
CREATE OR REPLACE FUNCTION waybill.retry(id bigint) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job := waybill.lock_job(id);
BEGIN
    IF j.status IN ('working', 'done') THEN
        RAISE 'job % is %', id, j.status USING HINT = 'Only a waiting or abandoned job can be retried.';
    END IF;
    UPDATE waybill.job o SET run_at = now(), status = CASE status WHEN 'abandoned' THEN 'ready' ELSE status END
    WHERE o.id = j.id RETURNING status INTO j.status;
    INSERT INTO waybill.release (connections) VALUES (ARRAY[j.source_connection, j.target_connection]);
    PERFORM pg_notify('waybill', '');
    RETURN j.status;
END $$;

-- Records a person's verdict on a batch that Waybill cannot settle: 'committed', or 'incomplete' for not applied.
CREATE OR REPLACE FUNCTION waybill.resolve(id bigint, outcome text, note text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    PERFORM waybill.require_operator();
    IF (outcome IN ('committed', 'incomplete')) IS NOT TRUE THEN
        RAISE 'unknown outcome "%"', outcome USING HINT = 'Give ''committed'' or ''incomplete''.';
    END IF;
    j := waybill.lock_job(id);
    -- An attempt at a batch that committed halfway only asks, so it need not be waited for.
    IF NOT j.halfway AND (j.status <> 'failed' OR j.doubt_from IS NULL) THEN
        RAISE 'job % is not failed and unresolved', id USING HINT = 'If an attempt is running, wait for it to end.';
    END IF;
    IF outcome = 'committed' AND j.status = 'failed' THEN
        UPDATE waybill.job o SET status = 'ready' WHERE o.id = j.id;
        UPDATE waybill.job o SET status = 'working' WHERE o.id = j.id;
    END IF;
    UPDATE waybill.job o SET
        status = CASE outcome WHEN 'committed' THEN 'done' ELSE 'abandoned' END,
        abandon_reason = CASE WHEN outcome <> 'committed' THEN coalesce(give_up, 'by operator') END,
        doubt_from = NULL, halfway = false, undone_through = attempt,
        result = jsonb_build_object('resolved', outcome, 'by', waybill.caller(), 'note', note)
    WHERE o.id = j.id RETURNING status INTO j.status;
    INSERT INTO waybill.failure (job_id, attempt, phase, error)
    VALUES (j.id, j.attempt, 'resolve', format('resolved as %s by %s', outcome, waybill.caller()) || coalesce(': ' || note, ''));
    PERFORM pg_notify('waybill', '');
    RETURN j.status;
END $$;

-- The queue's working jobs finish, and no more are started.
CREATE OR REPLACE FUNCTION waybill.pause(queue text DEFAULT 'default') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM waybill.require_operator();
    INSERT INTO waybill.paused (queue, paused_by) VALUES (pause.queue, waybill.caller()) ON CONFLICT DO NOTHING;
    RETURN CASE WHEN FOUND THEN 'paused' ELSE 'already paused' END;
END $$;

CREATE OR REPLACE FUNCTION waybill.resume(queue text DEFAULT 'default') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM waybill.require_operator(), pg_notify('waybill', '');
    DELETE FROM waybill.paused p WHERE p.queue = resume.queue;
    RETURN CASE WHEN FOUND THEN 'resumed' ELSE 'not paused' END;
END $$;
