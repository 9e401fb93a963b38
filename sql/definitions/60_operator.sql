-- The operator's actions.

-- Returns the job's status now. Where the batch may have been applied, a daemon asks the target first.
CREATE OR REPLACE FUNCTION waybill.abandon(id bigint, reason text DEFAULT 'by operator') RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    SELECT * INTO j FROM waybill.job o WHERE o.id = abandon.id FOR UPDATE;
    IF NOT FOUND OR j.finished_at IS NOT NULL THEN
        RAISE 'job % %', id, coalesce('is already ' || j.status, 'does not exist');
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
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    SELECT * INTO j FROM waybill.job o WHERE o.id = retry.id FOR UPDATE;
    IF NOT FOUND OR j.status IN ('working', 'done') THEN
        RAISE 'job % %', id, coalesce('is ' || j.status, 'does not exist')
            USING HINT = 'Only a waiting or abandoned job can be retried.';
    END IF;
    UPDATE waybill.job o SET run_at = now(), status = CASE status WHEN 'abandoned' THEN 'ready' ELSE status END
    WHERE o.id = j.id RETURNING status INTO j.status;
    UPDATE waybill.outage SET probe_at = now() WHERE connection IN (j.source_connection, j.target_connection);
    PERFORM pg_notify('waybill', '');
    RETURN j.status;
END $$;

-- Records a person's verdict on a batch that Waybill cannot settle: 'committed', or 'incomplete' for not applied.
CREATE OR REPLACE FUNCTION waybill.resolve(id bigint, outcome text, note text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    IF (outcome IN ('committed', 'incomplete')) IS NOT TRUE THEN
        RAISE 'unknown outcome "%"', outcome USING HINT = 'Give ''committed'' or ''incomplete''.';
    END IF;
    SELECT * INTO j FROM waybill.job o WHERE o.id = resolve.id AND status = 'failed' AND doubt_from IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'job % is not failed and unresolved', id USING HINT = 'If an attempt is running, wait for it to end.';
    END IF;
    IF outcome = 'committed' THEN
        UPDATE waybill.job o SET status = 'ready' WHERE o.id = j.id;
        UPDATE waybill.job o SET status = 'working' WHERE o.id = j.id;
    END IF;
    UPDATE waybill.job o SET
        status = CASE outcome WHEN 'committed' THEN 'done' ELSE 'abandoned' END,
        abandon_reason = CASE WHEN outcome <> 'committed' THEN coalesce(give_up, 'by operator') END,
        doubt_from = NULL,
        result = jsonb_build_object('resolved', outcome, 'by', session_user, 'note', note)
    WHERE o.id = j.id RETURNING status INTO j.status;
    PERFORM pg_notify('waybill', '');
    RETURN j.status;
END $$;
