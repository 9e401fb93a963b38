-- The end of an attempt, whether its worker reports it or the reaper does.

-- Each working job's attempt. The time of the claim tells apart two that a queue which forgot its last commits
-- numbered alike. The status is tested so that the primary key is used, and not the index on working rows.
CREATE OR REPLACE VIEW waybill.attempt AS
SELECT id, ctid AS version, worker_id, attempt, batch_id,
    (date_part('epoch', claimed_at - timestamptz 'epoch') * 1000000)::bigint AS claimed_us
FROM waybill.job WHERE (status = 'working') IS TRUE;

-- The reports whose attempts still own their jobs. A row whose `version` is unchanged is owned yet.
CREATE OR REPLACE FUNCTION waybill.owned(daemon text, reports jsonb)
RETURNS TABLE (place bigint, report jsonb, version tid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    RETURN QUERY SELECT r.place, r.report, a.version
    FROM jsonb_array_elements(reports) WITH ORDINALITY r (report, place)
    JOIN waybill.attempt a ON a.id = (r.report -> 'job')::bigint
    WHERE (a.worker_id = daemon AND a.attempt = (r.report -> 'attempt')::integer
           AND a.batch_id = (r.report ->> 'batch_id')::uuid AND a.claimed_us = (r.report -> 'claimed_us')::bigint) IS TRUE;
END $$;

-- Doubles with each failure, up to a limit, and varies by a quarter so that jobs do not return together.
CREATE OR REPLACE FUNCTION waybill.backoff(first_wait interval, failures bigint, longest interval) RETURNS interval
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(first_wait * 2 ^ least(greatest(failures - 1, 0), 20), greatest(longest, first_wait)) * (1 + random() / 4)
$$;

CREATE OR REPLACE FUNCTION waybill.note_outage(name text, error text, retry_delay interval) RETURNS timestamptz
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO waybill.outage AS o (connection, probe_at, last_error)
    VALUES (name, now() + waybill.backoff(retry_delay, 1, '0'), error)
    ON CONFLICT (connection) DO UPDATE
    SET failures = o.failures + 1, last_error = error,
        probe_at = now() + waybill.backoff(retry_delay, o.failures + 1, least(retry_delay * 30, '1 hour'))
    RETURNING probe_at
$$;

CREATE OR REPLACE FUNCTION waybill.note_leftover(report jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (report -> 'clean')::boolean AND report -> 'job' = '0' THEN
        DELETE FROM waybill.prunable WHERE sweep = (report ->> 'batch_id')::uuid;
    ELSIF (report -> 'clean')::boolean AND report ->> 'kind' IN ('transfer', 'sweep') THEN
        DELETE FROM waybill.leftover
        WHERE batch_id = (report ->> 'batch_id')::uuid AND connection = report ->> 'target'
          AND attempt <= (report -> 'attempt')::integer;
    ELSIF report ->> 'target' IS NOT NULL AND report ->> 'verdict' <> 'swept' AND report ->> 'kind' = 'transfer'
          AND report ->> 'phase' IS DISTINCT FROM 'start' THEN
        INSERT INTO waybill.leftover AS l (batch_id, connection, job_id, attempt)
        VALUES ((report ->> 'batch_id')::uuid, report ->> 'target', (report -> 'job')::bigint, (report -> 'attempt')::integer)
        ON CONFLICT (batch_id, connection) DO UPDATE SET attempt = greatest(l.attempt, excluded.attempt), sweep_at = now();
    END IF;
END $$;

-- The caller has locked the job, and proved that the report is from its current attempt.
CREATE OR REPLACE FUNCTION waybill.end_attempt(j waybill.job, report jsonb, retry_delay interval) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    halfway_now constant boolean := (report -> 'halfway')::boolean IS TRUE;
    -- Asking again about such a batch tells nothing new, and must not hide why it failed.
    problem constant text := CASE WHEN NOT (j.halfway AND halfway_now) THEN report ->> 'error' END;
BEGIN
    j.status := report ->> 'verdict';
    j.abandon_reason := report ->> 'reason';
    j.doubt_from := CASE
        WHEN j.status <> 'failed' OR report ->> 'knowledge' = 'settled' THEN NULL
        WHEN report ->> 'knowledge' = 'harmless' THEN nullif(j.doubt_from, j.attempt)
        ELSE j.doubt_from END;
    IF (report -> 'free')::boolean AND NOT j.settling THEN
        j.try_count := greatest(j.try_count - 1, 0);
    END IF;
    IF problem IS NOT NULL THEN
        INSERT INTO waybill.failure (job_id, attempt, worker_id, phase, error)
        VALUES (j.id, j.attempt, j.worker_id, report ->> 'phase', problem);
    END IF;

    IF j.status = 'failed' THEN
        j.run_at := CASE
            WHEN halfway_now THEN now() + interval '1 hour'
            WHEN report ->> 'down' IS NOT NULL THEN waybill.note_outage(report ->> 'down', problem, retry_delay)
            WHEN (report -> 'in_place')::boolean THEN j.run_at
            WHEN (report -> 'at_once')::boolean THEN now()
            WHEN NOT j.settling AND (j.give_up IS NOT NULL OR j.try_count >= j.max_tries) THEN now()
            ELSE now() + waybill.backoff(retry_delay, greatest(j.try_count, 1), '1 hour') END;
        -- The attempt to tidy the target failed too, but nothing is in doubt.
        IF j.settling AND j.doubt_from IS NULL AND coalesce((report -> 'fence')::integer, 0) < j.attempt THEN
            j.status := 'abandoned';
            j.abandon_reason := coalesce(j.give_up, 'out of tries');
        END IF;
    END IF;

    UPDATE waybill.job SET
        status = j.status, abandon_reason = j.abandon_reason, doubt_from = j.doubt_from, try_count = j.try_count,
        run_at = j.run_at, result = report -> 'result',
        halfway = j.doubt_from IS NOT NULL AND (halfway OR halfway_now), is_long = is_long OR report ? 'too_long',
        ledger_id = CASE WHEN j.doubt_from IS NOT NULL THEN ledger_id END,
        -- Why the job is being given up matters most, unless something keeps it in doubt until a person acts.
        last_error = CASE WHEN j.settling AND NOT (j.doubt_from IS NOT NULL AND report @> '{"lasting": true}')
                          THEN coalesce(last_error, problem) ELSE coalesce(problem, last_error) END,
        -- A queue that forgot its last commits catches up with the target's fence.
        attempt = greatest(attempt, (report -> 'fence')::integer),
        progress_mark = greatest(progress_mark, (report -> 'mark')::bigint)
    WHERE id = j.id;
    RETURN jsonb_build_object('status', j.status, 'reason', j.abandon_reason, 'in_doubt', j.doubt_from IS NOT NULL,
        'wait_ms', CASE j.status WHEN 'failed' THEN (extract(epoch FROM greatest(j.run_at, now()) - now()) * 1000)::bigint END);
END $$;

-- Locks the job if that attempt still owns it. Waits for no one: a daemon has other jobs to look after.
CREATE OR REPLACE FUNCTION waybill.note_progress(daemon waybill.daemon, report jsonb) RETURNS waybill.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
BEGIN
    UPDATE waybill.job SET
        phase = coalesce(report ->> 'phase', phase),
        -- Its fence has shut out every earlier attempt.
        doubt_from = CASE WHEN report ->> 'knowledge' = 'settled' THEN attempt ELSE doubt_from END,
        ledger_id = coalesce(nullif((report -> 'ledger_id')::bigint, 0), ledger_id),
        rows_expected = coalesce((report #> '{manifest,rows}')::bigint, (report -> 'rows_expected')::bigint, rows_expected),
        rows_extracted = coalesce((report -> 'rows_extracted')::bigint, rows_extracted),
        rows_sent = coalesce((report -> 'rows_sent')::bigint, rows_sent),
        manifest = coalesce(report -> 'manifest', manifest),
        oldest_generation = greatest(oldest_generation, (report #> '{manifest,generation}')::integer),
        spool_store = CASE WHEN report ? 'manifest' THEN daemon.spool_store ELSE spool_store END
    WHERE id = (SELECT id FROM waybill.job
                WHERE ctid = (SELECT version FROM waybill.owned(daemon.name, jsonb_build_array(report)))
                FOR UPDATE SKIP LOCKED)
    RETURNING * INTO j;
    RETURN j;
END $$;

-- Ends all the jobs that succeeded at once, and gives the places of their reports.
CREATE OR REPLACE FUNCTION waybill.finish_done(me waybill.daemon, reports jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    RETURN QUERY UPDATE waybill.job j SET
        status = 'done', finished_at = now(), doubt_from = NULL, halfway = false, result = report -> 'result',
        phase = coalesce(report ->> 'phase', j.phase), manifest = coalesce(report -> 'manifest', j.manifest),
        rows_expected = coalesce((report #> '{manifest,rows}')::bigint, j.rows_expected),
        rows_extracted = coalesce((report -> 'rows_extracted')::bigint, j.rows_extracted),
        rows_sent = coalesce((report -> 'rows_sent')::bigint, j.rows_sent)
    FROM waybill.owned(me.name, reports), LATERAL (
        SELECT ctid FROM waybill.job WHERE report ->> 'verdict' = 'done' AND ctid = version
        FOR NO KEY UPDATE SKIP LOCKED) locked
    WHERE j.ctid = locked.ctid RETURNING place;
END $$;

-- Takes a daemon's reports, and answers for each with what became of it. "again" means: send it later.
CREATE OR REPLACE FUNCTION waybill.finish(settings jsonb, reports jsonb) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    me constant waybill.daemon := jsonb_populate_record(NULL::waybill.daemon, settings);
    answers json[] := array_fill('{"status":"done"}'::json, ARRAY[jsonb_array_length(reports)]);
    done constant bigint[] := ARRAY(SELECT waybill.finish_done(me, reports));
    report jsonb;
    place integer;
    j waybill.job;
BEGIN
    -- A first attempt that left nothing has nothing to note.
    PERFORM waybill.note_leftover(each) FROM jsonb_array_elements(reports) each
    WHERE NOT each @> '{"verdict": "done", "attempt": 1}' OR each @> '{"clean": false}';
    FOR place IN SELECT generate_series(1, jsonb_array_length(reports)) EXCEPT SELECT unnest(done) ORDER BY 1 LOOP
        report := reports -> (place - 1);
        j := CASE WHEN report ->> 'verdict' <> 'swept' THEN waybill.note_progress(me, report) END;
        answers[place] := CASE
            WHEN j.id IS NOT NULL THEN waybill.end_attempt(j, report, (settings ->> 'retry_delay')::interval)
            WHEN EXISTS (SELECT FROM waybill.owned(me.name, jsonb_build_array(report))) THEN '{"again": true}'
            ELSE '{}' END;
    END LOOP;
    RETURN to_json(answers);
END $$;

-- For a worker, before it commits without these rows. The final call also removes what other attempts left.
CREATE OR REPLACE FUNCTION waybill.set_aside(of_job bigint, by_attempt integer, rejects jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    of_table constant text := coalesce(rejects ->> 'table', '');
    batch uuid;
BEGIN
    SELECT batch_id INTO batch FROM waybill.job WHERE id = of_job AND attempt = by_attempt AND status = 'working' FOR SHARE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF (rejects -> 'final')::boolean THEN
        DELETE FROM waybill.reject
        WHERE job_id = of_job AND table_name = of_table AND (at_apply OR stage <> rejects ->> 'stage');
    END IF;
    INSERT INTO waybill.reject
    SELECT of_job, batch, of_table, key::bigint, value ->> 'reason', value -> 'data',
        rejects ->> 'stage', (rejects -> 'final')::boolean
    FROM jsonb_each(rejects -> 'rows')
    ON CONFLICT (job_id, table_name, row_number) DO UPDATE
    SET reason = excluded.reason, data = excluded.data, stage = excluded.stage, at_apply = excluded.at_apply;
    RETURN true;
END $$;
