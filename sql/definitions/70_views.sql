-- What operators read. All is computed on reading, so it is true with no daemon alive.

CREATE OR REPLACE VIEW waybill.status AS
SELECT s.status, coalesce(j.jobs, 0) AS jobs, j.oldest, now() - j.oldest AS oldest_age
FROM unnest(ARRAY['ready', 'working', 'done', 'failed', 'abandoned']) WITH ORDINALITY s (status, place)
LEFT JOIN (SELECT status, count(*) AS jobs, min(reg_date) AS oldest FROM waybill.job GROUP BY status) j USING (status)
ORDER BY s.place;

CREATE OR REPLACE VIEW waybill.live_daemon AS
SELECT * FROM waybill.daemon WHERE seen_at > now() - lease;

CREATE OR REPLACE VIEW waybill.batch AS
SELECT id AS job_id, batch_id,
    CASE
        WHEN status = 'done' THEN 'committed'
        WHEN doubt_from IS NULL THEN 'incomplete'
        WHEN status = 'working' AND doubt_from = attempt AND phase IS DISTINCT FROM 'commit'
             AND worker_id IN (SELECT name FROM waybill.live_daemon) THEN 'incomplete'
        ELSE 'unresolved'
    END AS outcome,
    CASE WHEN status = 'done' THEN 'done' ELSE coalesce(phase, 'waiting') END AS phase,
    attempt,
    (manifest -> 'generation')::integer AS generation,
    (manifest -> 'rows')::bigint AS row_count,
    manifest ->> 'digest' AS digest,
    rows_extracted, rows_sent, manifest
FROM waybill.job;

CREATE OR REPLACE VIEW waybill.health AS
SELECT name, problem IS NULL AS ok, coalesce(problem, fine) AS detail, severity FROM (VALUES
    ('daemon', 'critical',
     (SELECT 'no daemon is running; start one with "waybill run"' WHERE NOT EXISTS (SELECT FROM waybill.live_daemon)),
     (SELECT count(*) || ' running' FROM waybill.live_daemon)),
    ('leases', 'critical',
     (SELECT count(*) || ' working jobs are past their lease; any running daemon reaps them' FROM waybill.job j
      WHERE status = 'working' AND NOT EXISTS (SELECT FROM waybill.live_daemon WHERE name = j.worker_id)
      HAVING count(*) > 0),
     'every working job has a live daemon'),
    ('unresolved', 'warning',
     (SELECT count(*) || ' batches may or may not be applied, the first of job ' || min(id)
             || '; Waybill keeps asking their targets, so do not load them by hand'
      FROM waybill.job WHERE status = 'failed' AND doubt_from IS NOT NULL HAVING count(*) > 0),
     'every outcome is known'),
    ('connections', 'warning',
     (SELECT string_agg(connection, ', ' ORDER BY connection) || ' cannot be reached; see waybill.outage, or run "waybill check"'
      FROM waybill.outage o WHERE EXISTS (
          SELECT FROM waybill.job WHERE (status = 'ready' OR status = 'failed' OR status = 'working')
          AND o.connection IN (source_connection, target_connection))),
     'no job is waiting for one')
) checks (name, severity, problem, fine);
