-- Choosing the next jobs.

-- The connections without which an attempt could do nothing.
CREATE OR REPLACE FUNCTION waybill.needs(j waybill.job) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN array_remove(ARRAY[j.target_connection, CASE
    WHEN j.manifest IS NULL AND j.doubt_from IS NULL AND j.give_up IS NULL AND j.try_count < j.max_tries
    THEN j.source_connection END], NULL);

-- Whether a job that has not started must wait for another.
CREATE OR REPLACE FUNCTION waybill.must_wait(j waybill.job) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF j.serial_key IS NOT NULL AND EXISTS (
        SELECT FROM waybill.job o WHERE o.serial_key = j.serial_key AND o.finished_at IS NULL
        AND (o.id < j.id OR o.started_at IS NOT NULL)) THEN
        RETURN true;
    END IF;
    RETURN j.after IS NOT NULL AND EXISTS (SELECT FROM waybill.job o WHERE o.id = ANY (j.after) AND o.status <> 'done');
END $$;

-- Why a job's `after` can never be met, or NULL.
CREATE OR REPLACE FUNCTION waybill.unmet(j waybill.job) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('job %s, which this one comes after, %s', wanted, CASE
               WHEN found.status IS NULL THEN 'does not exist'
               WHEN wanted >= j.id THEN 'was not enqueued before it' ELSE 'was abandoned' END)
           || E'\nhint: Retry that job or correct "after", then retry this one.'
    FROM unnest(j.after) wanted
    LEFT JOIN LATERAL (SELECT status FROM waybill.job WHERE id = wanted
                       UNION ALL SELECT status FROM waybill.job_archive WHERE id = wanted) found ON true
    WHERE found.status IS NULL OR found.status = 'abandoned' OR wanted >= j.id
    LIMIT 1
$$;

-- Starts an attempt, and describes it as lib/queue/job.c expects. NULL if another session has the row.
CREATE OR REPLACE FUNCTION waybill.start_attempt(chosen bigint, settings jsonb, probes text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    j waybill.job;
    enqueuer oid;
    size integer;
BEGIN
    SELECT * INTO j FROM waybill.job WHERE id = chosen AND (status IN ('ready', 'failed')) IS TRUE FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF j.status = 'failed' THEN
        UPDATE waybill.job SET status = 'ready' WHERE id = chosen;
    END IF;
    j.settling := j.give_up IS NOT NULL OR j.try_count >= j.max_tries;
    UPDATE waybill.job SET
        status = 'working', worker_id = settings ->> 'name', attempt = attempt + 1, settling = j.settling,
        try_count = try_count + (NOT j.settling)::integer, doubt_from = coalesce(doubt_from, attempt + 1), phase = NULL
    WHERE id = chosen RETURNING * INTO j;

    enqueuer := (SELECT oid FROM pg_roles WHERE rolname = j.enqueued_by);
    size := octet_length(j.payload::text);
    RETURN jsonb_build_object(
        'job', j.id, 'batch_id', j.batch_id, 'kind', j.kind, 'attempt', j.attempt,
        'claimed_us', (extract(epoch FROM j.claimed_at) * 1000000)::bigint,
        'timeout_ms', CASE WHEN NOT j.settling THEN ceil(extract(epoch FROM j.timeout) * 1000)::bigint END,
        'payload', CASE WHEN size <= 1048576 THEN j.payload::text END, 'payload_size', size,
        'source', j.source_connection, 'target', j.target_connection,
        'in_doubt', j.doubt_from < j.attempt, 'last_try', j.try_count >= j.max_tries,
        'give_up', CASE WHEN j.settling THEN coalesce(j.give_up, 'out of tries') END,
        'oldest_generation', j.oldest_generation, 'mark', j.progress_mark, 'probes', probes,
        'enqueued_by', j.enqueued_by,
        'by_owner', pg_has_role(enqueuer, (SELECT nspowner FROM pg_namespace WHERE nspname = 'waybill'), 'MEMBER'),
        'roles', (SELECT jsonb_agg(rolname) FROM pg_roles
                  WHERE settings -> 'roles' ? rolname AND pg_has_role(enqueuer, oid, 'MEMBER')));
END $$;

-- Opens the jobs of one priority, in order. Those of no priority are the ones in doubt, which come first.
CREATE OR REPLACE FUNCTION waybill.open_candidates(level integer, held text[]) RETURNS refcursor
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    candidates refcursor;
BEGIN
    IF level IS NULL THEN
        OPEN candidates NO SCROLL FOR SELECT * FROM waybill.job j
        WHERE status = 'failed' AND run_at <= now() AND doubt_from IS NOT NULL AND NOT waybill.needs(j) && held
        ORDER BY run_at;
    ELSE
        OPEN candidates NO SCROLL FOR SELECT * FROM waybill.job j
        WHERE status = 'ready' AND priority = level AND run_at <= now() AND NOT waybill.needs(j) && held
        ORDER BY priority, run_at, id;
    END IF;
    RETURN candidates;
END $$;

-- Claims up to `wanted` jobs. Connections in `held` are not to be used now; those in `untried` by one job only.
CREATE OR REPLACE FUNCTION waybill.claim(settings jsonb, wanted integer, held text[], untried text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    claimed jsonb := '[]';
    foreign_stores text[];
    awaited text[] := '{}'; -- tables that an earlier job is waiting for
    candidates refcursor;
    level integer;
    j waybill.job;
    probes text[];
    attempt jsonb;
    unmet text;
BEGIN
    IF wanted = 0 OR NOT EXISTS (SELECT FROM waybill.daemon WHERE name = settings ->> 'name') THEN
        RETURN claimed;
    END IF;
    -- One claim at a time, so that each sees the turns that the last one took.
    PERFORM pg_advisory_xact_lock(hashtext('waybill'), 1);

    UPDATE waybill.job SET status = 'ready' WHERE id = ANY (ARRAY(
        SELECT id FROM waybill.job WHERE status = 'failed' AND run_at <= now() AND doubt_from IS NULL
        LIMIT 1000 FOR UPDATE SKIP LOCKED));
    SELECT held || array_agg(connection) FILTER (WHERE probe_at > now()), untried || array_agg(connection)
    INTO held, untried FROM waybill.outage;
    foreign_stores := ARRAY(SELECT spool_store FROM waybill.daemon WHERE spool_store <> settings ->> 'spool_store');

    <<levels>>
    LOOP
        candidates := waybill.open_candidates(level, held);
        LOOP
            FETCH candidates INTO j;
            EXIT WHEN NOT FOUND;
            -- A retry belongs with the daemon that has its rows, as long as that one lives.
            CONTINUE WHEN waybill.needs(j) && held OR j.spool_store = ANY (foreign_stores);
            IF j.started_at IS NULL THEN
                CONTINUE WHEN j.turn = ANY (awaited);
                IF j.after IS NOT NULL THEN
                    unmet := waybill.unmet(j);
                    UPDATE waybill.job SET status = 'abandoned', abandon_reason = 'dependency abandoned', last_error = unmet
                    WHERE id = (SELECT id FROM waybill.job WHERE id = j.id AND status = 'ready' AND unmet IS NOT NULL
                                FOR UPDATE SKIP LOCKED);
                    CONTINUE WHEN unmet IS NOT NULL;
                END IF;
                CONTINUE WHEN (j.serial_key IS NOT NULL OR j.after IS NOT NULL) AND waybill.must_wait(j);
                IF EXISTS (SELECT FROM waybill.job o WHERE o.turn = j.turn AND o.appends <= (NOT j.appends)
                           AND o.started_at IS NOT NULL AND o.finished_at IS NULL) THEN
                    awaited := awaited || j.turn;
                    CONTINUE;
                END IF;
            END IF;

            probes := ARRAY(SELECT unnest(waybill.needs(j)) INTERSECT SELECT unnest(untried));
            attempt := waybill.start_attempt(j.id, settings, probes);
            CONTINUE WHEN attempt IS NULL;
            claimed := claimed || attempt;
            IF probes <> '{}' THEN
                held := held || probes;
                UPDATE waybill.outage SET probe_at = now() + (settings ->> 'retry_delay')::interval
                WHERE connection = ANY (ARRAY(SELECT connection FROM waybill.outage WHERE connection = ANY (probes)
                                              FOR UPDATE SKIP LOCKED));
            END IF;
            EXIT levels WHEN jsonb_array_length(claimed) = wanted;
        END LOOP;
        CLOSE candidates;
        -- One priority at a time, so that jobs which are not yet due are never read.
        SELECT priority INTO level FROM waybill.job
        WHERE status = 'ready' AND priority > coalesce(level, -2147483649) ORDER BY priority LIMIT 1;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN claimed;
END $$;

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
CREATE OR REPLACE FUNCTION waybill.exchange(settings jsonb, request jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted constant integer := request -> 'wanted';
    answers constant jsonb := waybill.finish(settings, request -> 'reports', request -> 'reached');
    claimed jsonb := waybill.claim(settings, wanted, ARRAY(SELECT jsonb_array_elements_text(request -> 'held')),
                                   ARRAY(SELECT jsonb_array_elements_text(request -> 'untried')));
BEGIN
    IF jsonb_array_length(claimed) < wanted AND (request -> 'may_sweep')::boolean THEN
        claimed := claimed || coalesce(waybill.claim_sweep(settings), '[]');
    END IF;
    RETURN jsonb_build_object('answers', answers, 'claimed', claimed, 'next_due_ms', ceil(1000 * extract(epoch FROM least(
        (SELECT min(run_at) FROM waybill.job WHERE status = 'failed' AND run_at > now()),
        (SELECT min(probe_at) FROM waybill.outage WHERE probe_at > now())) - now()))::bigint);
END $$;
