-- One row a check, computed on reading. A problem's detail says what to do.

CREATE OR REPLACE VIEW waybill.health AS
WITH limits AS (
    SELECT now() - coalesce(min(late_after), '15 min') AS late,
        -- A daemon that has just started has not had the time for its chores.
        coalesce(min(started_at) > now() - interval '5 s', false) AS starting,
        count(*) AS daemons
    FROM waybill.live_daemon
), queue AS MATERIALIZED (SELECT * FROM waybill.queue)
SELECT name, problem IS NULL AS ok, coalesce(problem, fine) AS detail, severity FROM limits, LATERAL (VALUES
    ('daemon', 'critical',
     CASE WHEN daemons = 0 THEN 'no daemon is running; start one with "systemctl start waybill"' END,
     daemons || ' running'),

    ('reaper', 'critical',
     (SELECT 'the reaper has not run ' || coalesce('for ' || date_trunc('second', now() - ran_at), 'yet')
             || ', so a dead worker''s job would stay working; every daemon runs it, so start one or read its journal'
      FROM waybill.chore WHERE name = 'reaper' AND NOT starting AND (ran_at > now() - interval '1 min') IS NOT TRUE),
     'has run in the last minute'),

    ('leases', 'critical',
     (SELECT count(*) || ' working jobs are past their lease; start a daemon, which reaps them' FROM waybill.job j
      WHERE status = 'working' AND NOT EXISTS (SELECT FROM waybill.live_daemon WHERE name = j.worker_id)
      HAVING count(*) > 0),
     'every working job has a live daemon'),

    ('archiver', 'warning',
     (SELECT 'the archiver has not run ' || coalesce('for ' || date_trunc('second', now() - ran_at), 'yet')
             || coalesce('; put this right: ' || last_error, '; every daemon runs it, so start one or read its journal')
      FROM waybill.chore WHERE name = 'archiver' AND NOT starting AND (ran_at > now() - interval '1 min') IS NOT TRUE),
     'has run in the last minute'),

    ('backlog', 'warning',
     (SELECT string_agg(format('queue "%s" has had jobs due for %s', name, CASE WHEN isfinite(oldest_due)
                               THEN date_trunc('second', now() - oldest_due)::text ELSE 'ever' END), ', ' ORDER BY name)
             || '; "waybill show ID" says what a job waits for, or raise "workers"'
      FROM queue WHERE oldest_due < late AND NOT paused),
     'no due job has waited too long'),

    ('queues', 'warning',
     (SELECT 'no daemon serves ' || string_agg(format('queue "%s" (%s due)', name, due), ', ' ORDER BY name)
             || '; add it to a daemon''s "queues", or move the jobs'
      FROM queue WHERE queue.daemons = 0 AND limits.daemons > 0 AND NOT paused),
     coalesce((SELECT 'paused: ' || string_agg(name, ', ' ORDER BY name) FROM queue WHERE paused), 'none is paused')),

    ('unresolved', 'warning',
     (SELECT count(*) || ' batches may or may not be applied, the first of job ' || min(id) || coalesce(
             '; job ' || min(id) FILTER (WHERE halfway) || ' committed halfway: look at its target, then call waybill.resolve',
             '; Waybill keeps asking their targets, so restore the link and do not load them by hand')
      FROM waybill.job WHERE status = 'failed' AND doubt_from IS NOT NULL
        OR status = 'working' AND doubt_from < attempt AND claimed_at < now() - interval '3 s' HAVING count(*) > 0),
     'every outcome is known'),

    ('connections', 'warning',
     (SELECT string_agg(connection, ', ' ORDER BY connection) || ' cannot be reached or logged in to; "waybill show '
             || min(waiting) || '" says why'
      FROM waybill.outage o, LATERAL (
          SELECT id AS waiting FROM waybill.job
          WHERE ((status = 'ready' AND NOT parked OR parked) AND run_at <= now() OR status = 'failed' OR status = 'working')
            AND o.connection IN (source_connection, target_connection) ORDER BY last_error IS NULL, id LIMIT 1) j),
     'no job is waiting for one'),

    ('spool', 'warning',
     (SELECT string_agg(DISTINCT format('%s holds %s and has %s free', spool_store, pg_size_pretty(spool_used),
                                        pg_size_pretty(spool_free)), ', ') || '; free some space, or move "spool_dir"'
      FROM waybill.live_daemon WHERE spool_free < greatest(spool_used, 128 * 1024 * 1024)),
     'has room'),

    ('schedules', 'warning',
     (SELECT string_agg(format('"%s" is late: %s', name, coalesce(last_error, (
                 SELECT format('its job %s is unfinished, so see "waybill show %1$s"', min(id)) FROM waybill.job
                 WHERE schedule = s.name AND finished_at IS NULL HAVING count(*) > 0), 'start a daemon')), '; ' ORDER BY name)
      FROM waybill.schedule s WHERE next_run < now() - interval '2 min'),
     'none is late'),

    ('last_runs', 'warning',
     (SELECT string_agg(format('the last job of "%s" was abandoned: see "waybill show %s"', name, id), '; ' ORDER BY name)
             || '; retry it, or change the schedule''s payload and set its next_run to now()'
      FROM waybill.schedule s, LATERAL (SELECT id, status FROM waybill.job WHERE id = s.last_job_id
                                        UNION ALL SELECT id, status FROM waybill.job_archive WHERE id = s.last_job_id) j
      WHERE enabled AND status = 'abandoned'),
     'no schedule''s last job was abandoned'),

    ('abandoned', 'warning',
     (SELECT format('%s jobs were abandoned in the last hour, most as "%s", against %s in the day before; read their last_error',
                    recent, reason, earlier)
      FROM (SELECT count(*) FILTER (WHERE fresh) AS recent, count(*) FILTER (WHERE NOT fresh) AS earlier,
                mode() WITHIN GROUP (ORDER BY abandon_reason) FILTER (WHERE fresh) AS reason
            FROM waybill.job, LATERAL (SELECT abandon_date > now() - interval '1 hour' AS fresh) f
            WHERE status = 'abandoned' AND finished_at > now() - interval '25 hours') counts
      WHERE recent >= 10 AND recent > 3 * earlier / 24.0),
     'no recent rise')
) checks (name, severity, problem, fine);

-- For "waybill status".
CREATE OR REPLACE FUNCTION waybill.overview() RETURNS json
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
    WITH health AS MATERIALIZED (SELECT * FROM waybill.health), status AS MATERIALIZED (SELECT * FROM waybill.status)
    SELECT json_build_object(
        'state', (SELECT coalesce(min(severity) FILTER (WHERE NOT ok), 'healthy') FROM health),
        'jobs', (SELECT json_object_agg(status, jobs) FROM status),
        'oldest_seconds', (SELECT json_object_agg(status, extract(epoch FROM oldest_age)::bigint) FROM status),
        'health', (SELECT json_agg(health) FROM health),
        'working', (SELECT coalesce(json_agg(w), '[]') FROM (
            SELECT id, attempt, phase, rows_extracted, rows_sent, rows_expected,
                (extract(epoch FROM now() - claimed_at) * 1000)::bigint AS elapsed_ms
            FROM waybill.job WHERE status = 'working' ORDER BY id LIMIT 20) w),
        'schedules', (SELECT coalesce(json_agg(s), '[]') FROM (
            SELECT name, next_run FROM waybill.schedule WHERE enabled ORDER BY next_run, name LIMIT 20) s))
$$;

-- For a daemon's metrics. Users' own reasons could be without number, so only the commonest are told apart.
CREATE OR REPLACE FUNCTION waybill.metrics(settings jsonb) RETURNS json
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT json_build_object('overview', waybill.overview(),
        'reasons', (SELECT json_object_agg(abandon_reason, jobs) FROM (
            SELECT abandon_reason, count(*) AS jobs FROM waybill.job WHERE status = 'abandoned'
            GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100) commonest),
        'due_seconds', (SELECT json_object_agg(name, extract(epoch FROM now() - oldest_due)::bigint)
                        FROM (SELECT * FROM waybill.queue WHERE isfinite(oldest_due) ORDER BY oldest_due LIMIT 100) oldest))
$$;
