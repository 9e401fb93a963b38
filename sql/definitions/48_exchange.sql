-- What a daemon calls whenever a job has ended or a worker is free.

-- Claims the clearing of one finished job's stage.
CREATE OR REPLACE FUNCTION waybill.claim_sweep(settings jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE waybill.leftover
    SET sweeps = sweeps + 1, sweep_at = now() + waybill.backoff((settings ->> 'retry_delay')::interval, sweeps + 3, '1 day')
    WHERE (batch_id, connection) = (
        SELECT batch_id, connection FROM waybill.leftover l
        WHERE sweep_at <= now() AND settings -> 'targets' ? connection
          AND NOT EXISTS (SELECT FROM waybill.job WHERE id = l.job_id AND finished_at IS NULL)
        LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING jsonb_build_object('kind', 'sweep', 'job', job_id, 'batch_id', batch_id, 'attempt', attempt,
                                 'target', connection)
$$;

-- A daemon's round trip: reports what has ended, and claims more. Also says when the next wait is over.
CREATE OR REPLACE FUNCTION waybill.exchange(settings jsonb, request jsonb) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    reports constant jsonb := request -> 'reports';
    spare constant boolean := request -> 'spare';
    answers json;
    c record;
BEGIN
    request := request - 'reports';
    IF request -> 'reached' <> '[]' THEN
        DELETE FROM waybill.outage WHERE request -> 'reached' ? connection;
        PERFORM pg_notify('waybill', '') WHERE FOUND;
    END IF;
    IF reports <> '[]' THEN
        answers := waybill.finish(settings, reports);
        -- What these jobs held up may be for another daemon to run.
        PERFORM pg_notify('waybill', '') FROM waybill.daemon WHERE name <> settings ->> 'name' AND queues IS NOT NULL;
    END IF;

    c := waybill.claim(settings, request, CASE WHEN spare THEN 'sql' ELSE 'any' END);
    IF spare AND c.claimed = '[]' THEN
        c := waybill.claim(settings, request, 'short');
    ELSIF NOT spare AND jsonb_array_length(c.claimed) < (request -> 'wanted')::integer AND (request -> 'may_sweep')::boolean THEN
        c.claimed := c.claimed || coalesce(waybill.claim_sweep(settings), waybill.claim_pruning(settings), '[]');
    END IF;
    RETURN json_build_object('answers', answers, 'claimed', c.claimed, 'bookmark', c.bookmark, 'dropped', (
        SELECT json_agg(json_build_object('job', id, 'batch_id', batch_id, 'attempt', attempt, 'error', last_error))
        FROM waybill.job WHERE finished_at = now() AND abandon_reason = 'dependency abandoned'
    ), 'next_due_ms', ceil(1000 * extract(epoch FROM least(
        CASE WHEN c.unfinished THEN now() + interval '1 ms' END,
        CASE WHEN c.bookmark ? 'id' AND request -> 'wanted' <> '0'
             THEN greatest((c.bookmark ->> 'until')::timestamptz, now() + interval '1 ms') END,
        (SELECT now() + interval '10 ms' FROM waybill.release LIMIT 1),
        (SELECT run_at FROM waybill.job WHERE status = 'failed' AND run_at > now() AND isfinite(run_at) ORDER BY run_at LIMIT 1),
        (SELECT min(probe_at) FROM waybill.outage WHERE probe_at > now() AND isfinite(probe_at))) - now()))::bigint);
END $$;
