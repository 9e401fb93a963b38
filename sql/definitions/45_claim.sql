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

-- The next due job after `previous`: first those to be settled, which have no `level`, then those of one priority.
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
          AND NOT needs && held AND CASE
              WHEN give_up IS NOT NULL THEN true
              WHEN try_count >= max_tries THEN (settings -> 'queues' ? queue) IS NOT FALSE
              ELSE doubt_from IS NOT NULL AND (lane = 'any' OR NOT is_long) AND waybill.serves(settings, queue) END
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

-- Acts on releases, and makes failed jobs ready once their wait is over.
CREATE OR REPLACE FUNCTION waybill.wake_waiting(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r waybill.release;
    due constant bigint[] := ARRAY(
        SELECT id FROM waybill.job WHERE status = 'failed' AND run_at <= now() AND doubt_from IS NULL
          AND give_up IS NULL AND try_count < max_tries
        LIMIT 1000 FOR UPDATE SKIP LOCKED);
BEGIN
    FOR r IN SELECT * FROM waybill.release ORDER BY id LIMIT 1000 LOOP
        IF waybill.act_on(r) THEN
            DELETE FROM waybill.release WHERE id = r.id;
        END IF;
        EXIT WHEN clock_timestamp() > deadline;
    END LOOP;
    IF due <> '{}' THEN
        UPDATE waybill.job SET status = 'ready' WHERE id = ANY (due);
    END IF;
END $$;

-- While an old snapshot keeps claimed jobs in the index, each search from its start has to pass over them all. So
-- claims then go on from a bookmark for a while, and begin again at the start only as often as is cheap.
CREATE OR REPLACE FUNCTION waybill.new_bookmark(was_slow boolean) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began timestamptz;
    queues text[];
BEGIN
    -- The first search may only have been clearing away what no one can see.
    FOR search IN 1..2 - was_slow::integer LOOP
        began := clock_timestamp();
        queues := waybill.ready_queues();
        IF clock_timestamp() - began < interval '1 ms' THEN
            RETURN jsonb_build_object('queues', queues);
        END IF;
    END LOOP;
    RETURN jsonb_build_object('queues', queues, 'until', now() + least((clock_timestamp() - began) * 40, '10 s'));
END $$;

-- Claims up to `wanted` jobs or bundles. The request's `held` connections are not to be used now, and its `untried`
-- ones by one job only. The `lane` takes 'any' job, only 'sql' jobs, or all that may be 'short'.
CREATE OR REPLACE FUNCTION waybill.claim(settings jsonb, request jsonb, lane text,
                                         OUT claimed jsonb, OUT bookmark jsonb, OUT unfinished boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    wanted constant integer := request -> 'wanted';
    -- Parking a large backlog takes many claims, between which the daemon looks after its lease.
    deadline constant timestamptz := clock_timestamp() + interval '250 ms';
    closed jsonb := '{}';
    tidying boolean := false;
    resuming constant boolean := (request #>> '{bookmark,until}')::timestamptz > now() AND request -> 'bookmark' ? 'id';
    registered boolean;
    held text[];
    untried text[];
    foreign_stores text[];
    queues text[];
    full_ones text[];
    level integer;
    j waybill.job;
    probes text[];
    attempt jsonb;
BEGIN
    claimed := '[]';
    bookmark := request -> 'bookmark';
    IF wanted = 0 THEN
        RETURN;
    END IF;
    -- One claim at a time, so that each sees the turns that the last one took.
    PERFORM pg_advisory_xact_lock(hashtext('waybill'), 1);
    SELECT bool_or(name = settings ->> 'name'), array_agg(spool_store) FILTER (WHERE spool_store <> settings ->> 'spool_store')
    INTO registered, foreign_stores FROM waybill.daemon;
    IF registered IS NOT TRUE THEN
        RETURN;
    END IF;
    PERFORM waybill.wake_waiting(deadline);
    SELECT ARRAY(SELECT jsonb_array_elements_text(request -> 'held')) || array_agg(connection) FILTER (WHERE probe_at > now()),
           ARRAY(SELECT jsonb_array_elements_text(request -> 'untried')) || array_agg(connection)
    INTO held, untried FROM waybill.outage;

    WHILE jsonb_array_length(claimed) < wanted LOOP
        unfinished := tidying AND clock_timestamp() > deadline;
        EXIT WHEN unfinished;
        IF full_ones IS NULL AND settings ? 'caps' THEN
            full_ones := waybill.full_connections(settings -> 'caps');
        END IF;
        j := waybill.next_candidate(settings, queues, lane, level, j, held || full_ones, closed);
        IF j.id IS NULL THEN
            IF level IS NULL THEN
                bookmark := CASE WHEN resuming THEN bookmark ELSE waybill.new_bookmark((bookmark ? 'until') IS TRUE) END;
                queues := ARRAY(SELECT name FROM jsonb_array_elements_text(bookmark -> 'queues') name
                                WHERE waybill.serves(settings, name));
                level := bookmark -> 'level';
                j.run_at := bookmark ->> 'run_at';
                j.id := bookmark -> 'id';
                CONTINUE WHEN resuming;
            END IF;
            EXIT WHEN queues = '{}';
            -- One priority at a time, so that jobs which are not yet due are never read.
            SELECT min((SELECT priority FROM waybill.job
                        WHERE status = 'ready' AND NOT parked AND queue = name AND priority > coalesce(level, -2147483649)
                        ORDER BY priority LIMIT 1))
            INTO level FROM unnest(queues) name;
            EXIT WHEN level IS NULL;
            CONTINUE;
        END IF;
        -- A retry belongs with the daemon that has its rows, as long as that one lives and serves its queue.
        IF j.spool_store = ANY (foreign_stores) THEN
            CONTINUE WHEN EXISTS (SELECT FROM waybill.daemon WHERE spool_store = j.spool_store AND (j.queue = ANY (daemon.queues)) IS NOT FALSE);
        END IF;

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

        probes := '{}';
        IF j.needs && untried THEN
            probes := ARRAY(SELECT unnest(j.needs) INTERSECT SELECT unnest(untried));
        END IF;
        attempt := CASE
            WHEN request -> 'bundles' ? j.target_connection AND probes = '{}' AND (settings -> 'caps' ? j.target_connection) IS NOT TRUE
                 AND (SELECT may_bundle FROM waybill.candidate WHERE id = j.id)
            THEN waybill.start_bundle(j, (request -> 'bundles' -> j.target_connection)::integer, settings)
            ELSE waybill.start_attempt(j.id, settings) || jsonb_build_object('probes', probes) END;
        CONTINUE WHEN attempt IS NULL;
        claimed := claimed || attempt;
        full_ones := NULL;
        -- Never past a job that waits for its turn, which a later one could then take.
        IF bookmark ? 'until' AND level IS NOT NULL AND closed = '{}' AND held = '{}' AND NOT settings ? 'caps' AND lane = 'any' THEN
            bookmark := bookmark || jsonb_build_object('level', level, 'run_at', j.run_at, 'id', j.id);
        END IF;
        IF probes <> '{}' THEN
            held := held || probes;
            UPDATE waybill.outage SET probe_at = now() + (settings ->> 'retry_delay')::interval
            WHERE connection = ANY (ARRAY(SELECT connection FROM waybill.outage WHERE connection = ANY (probes)
                                          FOR UPDATE SKIP LOCKED));
        END IF;
    END LOOP;
END $$;
