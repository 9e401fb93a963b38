-- What each daemon does every second: keep its lease, reap, schedule.

CREATE OR REPLACE FUNCTION waybill.keep_lease(settings jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO waybill.daemon (name, version, spool_store, lease, late_after, queues, spool_used, spool_free,
                                backend_pid, seen_at)
    SELECT name, version, spool_store, lease, late_after, queues, spool_used, spool_free,
        CASE WHEN NOT (settings -> 'pooled')::boolean THEN pg_backend_pid() END, clock_timestamp()
    FROM jsonb_populate_record(NULL::waybill.daemon, settings)
    ON CONFLICT (name) DO UPDATE SET
        spool_store = excluded.spool_store, lease = excluded.lease, late_after = excluded.late_after,
        queues = excluded.queues, spool_used = excluded.spool_used, spool_free = excluded.spool_free,
        backend_pid = excluded.backend_pid, seen_at = excluded.seen_at
$$;

-- Another daemon may be noting the same, and is not waited for.
CREATE OR REPLACE FUNCTION waybill.note_chore(which text, error text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE waybill.chore SET ran_at = CASE WHEN error IS NULL THEN now() ELSE ran_at END, last_error = error
    WHERE name = (SELECT name FROM waybill.chore WHERE name = which FOR UPDATE SKIP LOCKED)
$$;

-- Takes a session lock, whose release shows within moments that the daemon is gone. Behind a pooler there is
-- no session to hold it, and only the lease counts.
CREATE OR REPLACE FUNCTION waybill.register(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The server may not have noticed that our last session is dead.
    PERFORM waybill.end_session(d) FROM waybill.daemon d WHERE name = settings ->> 'name';
    IF NOT (settings -> 'pooled')::boolean THEN
        PERFORM pg_advisory_lock_shared(hashtext('waybill daemon'), hashtext(settings ->> 'name'));
        LISTEN waybill;
        PERFORM set_config('tcp_user_timeout', settings ->> 'call_limit_ms', false);
    END IF;
    PERFORM waybill.keep_lease(settings);
    RETURN jsonb_build_object('queue_id', (SELECT id FROM waybill.identity));
END $$;

-- Its lock proves that the session is that daemon's, and not another that has its process id now.
CREATE OR REPLACE FUNCTION waybill.end_session(d waybill.daemon) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND pid = d.backend_pid AND pid <> pg_backend_pid() AND granted
      AND classid = hashtext('waybill daemon')::oid AND objid = hashtext(d.name)::oid;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;

-- A reaped attempt may still be alive, so its job stays in doubt until the next one has written the fence.
CREATE OR REPLACE FUNCTION waybill.reap(me text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    d waybill.daemon;
    j waybill.job;
    report jsonb;
    reaped jsonb := '[]';
BEGIN
    -- The pause gives a daemon that lost only its connection the time to come back.
    FOR d IN SELECT * FROM waybill.daemon WHERE name <> me AND seen_at < clock_timestamp() - least(lease, '1.5 s') LOOP
        IF d.seen_at < clock_timestamp() - d.lease THEN
            PERFORM waybill.end_session(d);
        ELSIF d.backend_pid IS NULL OR NOT pg_try_advisory_xact_lock(hashtext('waybill daemon'), hashtext(d.name)) THEN
            CONTINUE;
        END IF;
        DELETE FROM waybill.daemon WHERE name = (
            SELECT name FROM waybill.daemon WHERE name = d.name AND seen_at = d.seen_at FOR UPDATE SKIP LOCKED);
    END LOOP;

    FOR j IN SELECT * FROM waybill.job o
             WHERE status = 'working' AND NOT EXISTS (SELECT FROM waybill.daemon WHERE name = o.worker_id)
             LIMIT 1000 FOR UPDATE SKIP LOCKED LOOP
        report := jsonb_build_object(
            'job', j.id, 'batch_id', j.batch_id, 'attempt', j.attempt, 'target', j.target_connection, 'verdict', 'failed',
            'source', j.source_connection, 'kind', j.kind,
            'at_once', true, 'error', format('daemon %s stopped or lost its lease', coalesce(j.worker_id, '(none)')));
        PERFORM waybill.note_leftover(report), waybill.end_attempt(j, report, '0');
        reaped := reaped || report;
    END LOOP;
    IF reaped <> '[]' THEN
        PERFORM pg_notify('waybill', '');
    END IF;
    PERFORM waybill.note_chore('reaper', NULL);
    RETURN reaped;
END $$;

-- `claims` has, as keys, the time of each claim that the daemon has yet to report on, and `running` their progress.
-- `spools` lists its spool files. Only with `may_search` are the working jobs gone through, as an old snapshot makes
-- that slow.
CREATE OR REPLACE FUNCTION waybill.maintain(settings jsonb, request jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    me constant waybill.daemon := jsonb_populate_record(NULL::waybill.daemon, settings);
    running constant jsonb := request -> 'running';
    searching constant boolean := request -> 'may_search';
    began timestamptz;
    searched interval;
    reaped jsonb;
    j waybill.job;
BEGIN
    PERFORM waybill.keep_lease(settings);
    PERFORM waybill.note_progress(me, report) FROM jsonb_array_elements(running) report;

    -- Either the claim's reply never arrived, or the queue has forgotten the report. Only the target can say.
    began := clock_timestamp();
    FOR j IN SELECT * FROM waybill.job o WHERE searching AND status = 'working' AND worker_id = me.name
             AND (request -> 'claims' ? (SELECT claimed_us::text FROM waybill.attempt WHERE id = o.id)) IS NOT TRUE
             FOR UPDATE SKIP LOCKED LOOP
        PERFORM waybill.end_attempt(j, '{"verdict": "failed", "free": true, "at_once": true}', '0');
    END LOOP;
    reaped := CASE WHEN searching AND (request -> 'may_reap')::boolean THEN waybill.reap(me.name) END;
    searched := CASE WHEN j.id IS NULL AND (reaped = '[]') IS NOT FALSE THEN clock_timestamp() - began END;

    -- A new configuration may have mended a connection.
    IF (request -> 'reloaded')::boolean THEN
        UPDATE waybill.job SET run_at = now() WHERE id = ANY (ARRAY(
            SELECT id FROM waybill.job WHERE status = 'failed' AND run_at IN (SELECT probe_at FROM waybill.outage)
            FOR UPDATE SKIP LOCKED));
        INSERT INTO waybill.release (connections) VALUES (ARRAY(SELECT connection FROM waybill.outage));
    END IF;

    PERFORM waybill.run_schedules();

    RETURN jsonb_build_object(
        'schema', (SELECT max(version) FROM waybill.migration),
        'reaped', reaped, 'futile_search_ms', (extract(epoch FROM searched) * 1000)::bigint,
        'stop', (SELECT jsonb_agg(jsonb_build_object('claimed_us', r.report -> 'claimed_us', 'job', r.report -> 'job',
                                                     'lost', o.id IS NULL))
                 FROM jsonb_array_elements(running) WITH ORDINALITY r (report, place)
                 LEFT JOIN waybill.owned(me.name, running) USING (place)
                 LEFT JOIN waybill.job o ON o.id = (r.report -> 'job')::bigint AND version IS NOT NULL
                 WHERE o.id IS NULL OR o.give_up IS NOT NULL AND NOT o.settling),
        'dead_spools', (SELECT jsonb_agg(spool) FROM jsonb_array_elements(request -> 'spools') spool WHERE NOT EXISTS (
                            SELECT FROM waybill.job WHERE batch_id = (spool ->> 'batch_id')::uuid AND finished_at IS NULL)));
END $$;

CREATE OR REPLACE FUNCTION waybill.sign_off(settings jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM waybill.daemon WHERE name = settings ->> 'name';
    SELECT pg_notify('waybill', '');
$$;
