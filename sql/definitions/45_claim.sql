-- Choosing the next jobs.

-- The queues that have ready jobs, found by skipping through the index.
CREATE OR REPLACE FUNCTION waybill.ready_queues() RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    -- Not min(), whose plan reads every row if it was made while there were few.
    RETURN ARRAY(
        WITH RECURSIVE walk (queue) AS (
            SELECT ''::text
            UNION ALL
            SELECT (SELECT queue FROM waybill.job WHERE status = 'ready' AND NOT parked AND queue > walk.queue
                    ORDER BY queue LIMIT 1)
            FROM walk WHERE queue IS NOT NULL)
        SELECT queue FROM walk WHERE queue > '');
END $$;

-- Whether this daemon may start jobs of that queue now.
CREATE OR REPLACE FUNCTION waybill.serves(settings jsonb, name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (settings -> 'queues' ? name) IS NOT FALSE AND NOT EXISTS (SELECT FROM waybill.paused WHERE queue = name);
END $$;

-- The connections that have as many working jobs, on all daemons together, as `max_jobs` allows.
CREATE OR REPLACE FUNCTION waybill.full_connections(caps jsonb) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN ARRAY(SELECT key FROM jsonb_each(caps) WHERE value::integer <= (
    SELECT count(*) FROM waybill.job WHERE status = 'working' AND key IN (source_connection, target_connection)));

-- A job that has started on the same table, unless both only append. A batch of several counts as on every table.
CREATE OR REPLACE FUNCTION waybill.turn_holder(j waybill.job) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    every_table constant text := md5(j.target_connection || '/');
BEGIN
    IF j.turn = every_table THEN
        RETURN (SELECT id FROM waybill.job WHERE turn IS NOT NULL AND started_at IS NOT NULL AND finished_at IS NULL
                AND target_connection = j.target_connection AND appends <= (NOT j.appends) AND id <> j.id LIMIT 1);
    END IF;
    RETURN (SELECT id FROM waybill.job
            WHERE turn IN (j.turn, every_table) AND appends <= (NOT j.appends) AND (turn_schema <> j.turn_schema) IS NOT TRUE
              AND started_at IS NOT NULL AND finished_at IS NULL AND id <> j.id LIMIT 1);
END $$;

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
        try_count = try_count + (NOT j.settling)::integer, doubt_from = coalesce(doubt_from, attempt + 1),
        phase = NULL, rows_sent = NULL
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
        'undone_through', j.undone_through, 'oldest_generation', j.oldest_generation, 'mark', j.progress_mark, 'probes', probes,
        'enqueued_by', j.enqueued_by,
        'by_owner', pg_has_role(enqueuer, (SELECT nspowner FROM pg_namespace WHERE nspname = 'waybill'), 'MEMBER'),
        'roles', (SELECT jsonb_agg(rolname) FROM pg_roles
                  WHERE settings -> 'roles' ? rolname AND pg_has_role(enqueuer, oid, 'MEMBER')));
END $$;

-- The next due job after `previous`: first those in doubt, which have no `level`, then those of one priority.
-- `closed` holds, as keys, the tables that an earlier job waits for, or the connection if it waits for all of them.
CREATE OR REPLACE FUNCTION waybill.next_candidate(settings jsonb, queues text[], lane text, level integer,
                                                  previous waybill.job, held text[], closed jsonb)
RETURNS waybill.job LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    from_time constant timestamptz := coalesce(previous.run_at, '-infinity');
    from_id constant bigint := coalesce(previous.id, 0);
    
    name text;
    candidate waybill.job;
    best waybill.job;
BEGIN
    IF level IS NULL THEN
        SELECT * INTO best FROM waybill.job
        WHERE status = 'failed' AND (run_at, id) > (from_time, from_id) AND run_at <= now()
          AND doubt_from IS NOT NULL AND NOT needs && held
          AND (give_up IS NOT NULL OR (lane = 'any' OR NOT is_long) AND waybill.serves(settings, queue))
        ORDER BY run_at, id LIMIT 1;
        RETURN best;
    END IF;
    FOREACH name IN ARRAY queues LOOP
        SELECT * INTO candidate FROM waybill.job
        WHERE status = 'ready' AND NOT parked AND queue = name AND priority = level
          AND (run_at, id) > (from_time, from_id) AND run_at <= coalesce(best.run_at, now())
          AND (started_at IS NOT NULL OR closed = '{}' OR turn IS NULL
               OR NOT closed ?| ARRAY[turn || coalesce(turn_schema, ''), target_connection])
          AND (held = '{}' OR NOT needs && held)
          AND (lane = 'any' OR kind = 'sql' OR lane = 'short' AND NOT is_long)
        ORDER BY queue, priority, run_at, id LIMIT 1;
        IF FOUND AND ((best.run_at, best.id) < (candidate.run_at, candidate.id)) IS NOT TRUE THEN
            best := candidate;
        END IF;
    END LOOP;
    RETURN best;
END $$;

-- Claims up to `wanted` jobs. Connections in `held` are not to be used now; those in `untried` by one job only.
-- The `lane` takes 'any' job, only 'sql' jobs, or all that may be 'short'.
CREATE OR REPLACE FUNCTION waybill.claim(settings jsonb, wanted integer, lane text, held text[], untried text[])
RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    claimed jsonb := '[]';
    closed jsonb := '{}';
    -- Parking a large backlog takes many claims, between which the daemon looks after its lease.
    deadline constant timestamptz := clock_timestamp() + interval '250 ms';
    r waybill.release;
    tidying boolean := false;
    foreign_stores text[];
    queues text[];
    full_ones text[];
    level integer;
    j waybill.job;
    
    probes text[];
    attempt jsonb;
BEGIN
    IF wanted = 0 OR NOT EXISTS (SELECT FROM waybill.daemon WHERE name = settings ->> 'name') THEN
        RETURN claimed;
    END IF;
    -- One claim at a time, so that each sees the turns that the last one took.
    PERFORM pg_advisory_xact_lock(hashtext('waybill'), 1);

    FOR r IN SELECT * FROM waybill.release ORDER BY id LIMIT 1000 LOOP
        IF waybill.act_on(r) THEN
            DELETE FROM waybill.release WHERE id = r.id;
        END IF;
        EXIT WHEN clock_timestamp() > deadline;
    END LOOP;
    UPDATE waybill.job SET status = 'ready' WHERE id = ANY (ARRAY(
        SELECT id FROM waybill.job WHERE status = 'failed' AND run_at <= now() AND doubt_from IS NULL
        LIMIT 1000 FOR UPDATE SKIP LOCKED));
    SELECT held || array_agg(connection) FILTER (WHERE probe_at > now()), untried || array_agg(connection)
    INTO held, untried FROM waybill.outage;
    foreign_stores := ARRAY(SELECT spool_store FROM waybill.daemon WHERE spool_store <> settings ->> 'spool_store');

    queues := ARRAY(SELECT name FROM unnest(waybill.ready_queues()) name WHERE waybill.serves(settings, name));

    WHILE jsonb_array_length(claimed) < wanted LOOP
        IF tidying AND clock_timestamp() > deadline THEN
            PERFORM set_config('waybill.claim_again', 'on', true);
            EXIT;
        END IF;
        IF full_ones IS NULL AND settings ? 'caps' THEN
            full_ones := waybill.full_connections(settings -> 'caps');
        END IF;
        j := waybill.next_candidate(settings, queues, lane, level, j, held || full_ones, closed);
        IF j.id IS NULL THEN
            -- One priority at a time, so that jobs which are not yet due are never read.
            SELECT min((SELECT priority FROM waybill.job
                        WHERE status = 'ready' AND NOT parked AND queue = name AND priority > coalesce(level, -2147483649)
                        ORDER BY priority LIMIT 1))
            INTO level FROM unnest(queues) name;
            EXIT WHEN level IS NULL;
            CONTINUE;
        END IF;
        -- A retry belongs with the daemon that has its rows, as long as that one lives.
        CONTINUE WHEN j.spool_store = ANY (foreign_stores);

        IF j.started_at IS NULL THEN
            IF j.after IS NOT NULL AND NOT waybill.may_follow(j) OR j.serial_key IS NOT NULL AND NOT waybill.is_next(j) THEN
                tidying := tidying OR NOT EXISTS (SELECT FROM waybill.job WHERE id = j.id AND (status = 'ready' AND NOT parked) IS TRUE);
                CONTINUE;
            ELSIF j.turn IS NOT NULL AND waybill.turn_holder(j) IS NOT NULL THEN
                closed := closed || jsonb_build_object(CASE WHEN j.turn = md5(j.target_connection || '/')
                    THEN j.target_connection ELSE j.turn || coalesce(j.turn_schema, '') END, true);
                CONTINUE;
            END IF;
        END IF;

        probes := ARRAY(SELECT unnest(j.needs) INTERSECT SELECT unnest(untried));
        attempt := waybill.start_attempt(j.id, settings, probes);
        CONTINUE WHEN attempt IS NULL;
        claimed := claimed || attempt;
        full_ones := NULL;
        IF probes <> '{}' THEN
            held := held || probes;
            UPDATE waybill.outage SET probe_at = now() + (settings ->> 'retry_delay')::interval
            WHERE connection = ANY (ARRAY(SELECT connection FROM waybill.outage WHERE connection = ANY (probes)
                                          FOR UPDATE SKIP LOCKED));
        END IF;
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
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    wanted constant integer := request -> 'wanted';
    answers constant jsonb := waybill.finish(settings, request -> 'reports', request -> 'reached');
    held constant text[] := ARRAY(SELECT jsonb_array_elements_text(request -> 'held'));
    untried constant text[] := ARRAY(SELECT jsonb_array_elements_text(request -> 'untried'));
    spare constant boolean := request -> 'spare';
    claimed jsonb := waybill.claim(settings, wanted, CASE WHEN spare THEN 'sql' ELSE 'any' END, held, untried);
BEGIN
    IF spare AND claimed = '[]' THEN
        claimed := waybill.claim(settings, wanted, 'short', held, untried);
    ELSIF NOT spare AND jsonb_array_length(claimed) < wanted AND (request -> 'may_sweep')::boolean THEN
        claimed := claimed || coalesce(waybill.claim_sweep(settings), waybill.claim_pruning(settings), '[]');
    END IF;
    -- What these jobs held up may be for another daemon to run.
    IF answers <> '[]' AND EXISTS (SELECT FROM waybill.daemon WHERE name <> settings ->> 'name' AND queues IS NOT NULL) THEN
        PERFORM pg_notify('waybill', '');
    END IF;
    RETURN jsonb_build_object('answers', answers, 'claimed', claimed, 'dropped', (
        SELECT jsonb_agg(jsonb_build_object('job', id, 'batch_id', batch_id, 'attempt', attempt, 'error', last_error))
        FROM waybill.job WHERE finished_at = now() AND abandon_reason = 'dependency abandoned'
    ), 'next_due_ms', ceil(1000 * extract(epoch FROM least(
        CASE WHEN current_setting('waybill.claim_again', true) = 'on' THEN now() + interval '1 ms' END,
        (SELECT now() + interval '10 ms' FROM waybill.release LIMIT 1),
        (SELECT run_at FROM waybill.job WHERE status = 'failed' AND run_at > now() AND isfinite(run_at) ORDER BY run_at LIMIT 1),
        (SELECT min(probe_at) FROM waybill.outage WHERE probe_at > now() AND isfinite(probe_at))) - now()))::bigint);
END $$;
