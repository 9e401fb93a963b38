-- What operators read. All is computed on reading, so it is true with no daemon alive.

CREATE OR REPLACE VIEW waybill.status AS
SELECT s.status, coalesce(j.jobs, 0) AS jobs, j.oldest, now() - j.oldest AS oldest_age
FROM unnest(ARRAY['ready', 'working', 'done', 'failed', 'abandoned']) WITH ORDINALITY s (status, place)
LEFT JOIN (SELECT status, count(*) AS jobs, min(reg_date) AS oldest FROM waybill.job GROUP BY status) j USING (status)
ORDER BY s.place;

CREATE OR REPLACE VIEW waybill.live_daemon AS
SELECT * FROM waybill.daemon WHERE seen_at > now() - lease;

CREATE OR REPLACE VIEW waybill.batch WITH (security_barrier) AS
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
    rows_extracted, rows_sent, rows_expected, manifest
FROM waybill.job
WHERE enqueued_by = current_user OR (SELECT has_table_privilege('waybill.reader_badge'::regclass, 'SELECT'));

-- Each queue that has jobs due, or is paused. Only a ready job is parked, and each kind has its index.
CREATE OR REPLACE VIEW waybill.queue AS
SELECT queue AS name, coalesce(due, 0) AS due, oldest_due, since IS NOT NULL AS paused,
    (SELECT count(*) FROM waybill.live_daemon WHERE (queue = ANY (queues)) IS NOT FALSE) AS daemons
FROM (SELECT queue, count(*) AS due, min(run_at) AS oldest_due FROM waybill.job
      WHERE (status = 'ready' AND NOT parked OR parked OR status = 'failed') AND run_at <= now() GROUP BY queue) waiting
FULL JOIN waybill.paused USING (queue);

-- What keeps a job from starting, in words; NULL if it is not waiting.
CREATE OR REPLACE FUNCTION waybill.waiting_for(j waybill.job) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN CASE WHEN j.status IN ('ready', 'failed') THEN coalesce(
    CASE WHEN j.halfway THEN 'a person, to call waybill.resolve' END,
    (SELECT format('connection "%s", which is down', min(connection)) FROM waybill.outage
     WHERE connection = ANY (j.needs) AND (j.status = 'failed' OR j.run_at <= now()) HAVING count(*) > 0),
    CASE WHEN j.run_at > now() THEN 'its run_at' END,
    (SELECT format('queue "%s" to be resumed', queue) FROM waybill.paused WHERE queue = j.queue),
    (SELECT format('a daemon that serves queue "%s"', j.queue)
     WHERE NOT EXISTS (SELECT FROM waybill.live_daemon WHERE (j.queue = ANY (queues)) IS NOT FALSE)),
    (SELECT format('job %s, which it comes after', min(id)) FROM waybill.job
     WHERE id = ANY (j.after) AND finished_at IS NULL HAVING count(*) > 0),
    (SELECT format('job %s, which has the same serial_key', head) FROM waybill.serial_head(j.serial_key) head WHERE head <> j.id),
    'job ' || waybill.turn_holder(j) || ', which writes the same table',
    'a free worker, room under a connection''s max_jobs, or an earlier job on the same table') END;

-- All that the queue knows of a job, archived or not. NULL if there is none that the caller may see.
-- The payload is given as text, since its numbers may be too large for a reader of JSON.
CREATE OR REPLACE FUNCTION waybill.story(id bigint) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
    SELECT jsonb_strip_nulls(told - 'payload') || jsonb_build_object('payload', told ->> 'payload') FROM (
        SELECT to_jsonb(j) || to_jsonb(b) || jsonb_build_object(
            'waiting_for', waybill.waiting_for(j),
            'elapsed_ms', (extract(epoch FROM coalesce(j.finished_at, now()) - j.claimed_at) * 1000)::bigint,
            'history', (SELECT coalesce(jsonb_agg(to_jsonb(f) - 'job_id' ORDER BY attempt, failed_at), '[]')
                        FROM waybill.failure f WHERE job_id = j.id)) AS told
        FROM waybill.job j JOIN waybill.batch b ON b.job_id = j.id WHERE j.id = story.id AND b.job_id = story.id
        UNION ALL
        SELECT to_jsonb(a) || jsonb_build_object('target_connection', CASE kind WHEN 'sql' THEN payload ->> 'connection'
                                                                      ELSE payload #>> '{target,connection}' END)
        FROM waybill.job_archive a WHERE a.id = story.id) found
    WHERE told ->> 'enqueued_by' = waybill.caller() OR has_table_privilege(waybill.caller(), 'waybill.reader_badge', 'SELECT')
$$;
