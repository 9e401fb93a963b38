-- `after` and `serial_key`. A job that has to wait is parked, so that each claim need not pass over it again.
-- All but the trigger runs under the claim's lock, so no release can be missed.

-- The job that holds a serial key, or is next in line for it.
CREATE OR REPLACE FUNCTION waybill.serial_head(key text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
BEGIN
    RETURN coalesce(
        (SELECT id FROM waybill.job WHERE serial_key >= key AND serial_key <= key AND started_at IS NOT NULL
         AND finished_at IS NULL ORDER BY serial_key, id LIMIT 1),
        (SELECT id FROM waybill.job WHERE serial_key >= key AND serial_key <= key AND finished_at IS NULL
         ORDER BY serial_key, id LIMIT 1));
END $$;

-- Whether the job is next for its serial key. If not, it and many more behind the head are parked.
CREATE OR REPLACE FUNCTION waybill.is_next(j waybill.job) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    head constant bigint := waybill.serial_head(j.serial_key);
BEGIN
    IF head <> j.id THEN
        UPDATE waybill.job SET parked = true WHERE id = ANY (ARRAY(
            SELECT id FROM waybill.job
            WHERE serial_key = j.serial_key AND status = 'ready' AND NOT parked AND id >= j.id AND id <> head
              AND started_at IS NULL AND (after IS NULL OR id = j.id)
            LIMIT 1000 FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN head = j.id;
END $$;

-- Whether the jobs in `after` are done. If not, the job is parked, or abandoned if they never will be.
CREATE OR REPLACE FUNCTION waybill.may_follow(j waybill.job) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unmet text;
    unfinished bigint[];
BEGIN
    SELECT min(format('job %s, which this one comes after, %s', wanted, CASE
                   WHEN found.status IS NULL THEN 'does not exist'
                   WHEN wanted >= j.id THEN 'was not enqueued before it' ELSE 'was abandoned' END))
               FILTER (WHERE found.status IS NULL OR found.status = 'abandoned' OR wanted >= j.id),
           array_agg(DISTINCT wanted) FILTER (WHERE found.status <> 'done')
    INTO unmet, unfinished
    FROM unnest(j.after) wanted
    LEFT JOIN LATERAL (SELECT status FROM waybill.job WHERE id = wanted
                       UNION ALL SELECT status FROM waybill.job_archive WHERE id = wanted) found ON true;
    IF unmet IS NULL AND unfinished IS NULL THEN
        RETURN true;
    END IF;

    PERFORM FROM waybill.job WHERE id = j.id AND (status = 'ready' AND after = j.after) IS TRUE FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF unmet IS NOT NULL THEN
        UPDATE waybill.job SET status = 'abandoned', abandon_reason = 'dependency abandoned',
            last_error = unmet || E'\nhint: Retry that job or correct "after", then retry this one.'
        WHERE id = j.id;
        RETURN false;
    END IF;

    UPDATE waybill.job SET awaited = true WHERE id = ANY (ARRAY(
        SELECT id FROM waybill.job WHERE id = ANY (unfinished) AND (NOT awaited AND finished_at IS NULL) IS TRUE
        FOR UPDATE SKIP LOCKED));
    IF (SELECT count(*) FROM waybill.job WHERE id = ANY (unfinished) AND awaited) = cardinality(unfinished) THEN
        DELETE FROM waybill.wait WHERE waiter = j.id;
        INSERT INTO waybill.wait SELECT unnest(unfinished), j.id;
        UPDATE waybill.job SET parked = true WHERE id = j.id;
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION waybill.note_release() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO waybill.release (job_id, serial_key) VALUES (CASE WHEN OLD.awaited THEN OLD.id END, OLD.serial_key);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER release_on_update AFTER UPDATE OF status, serial_key ON waybill.job FOR EACH ROW
WHEN ((OLD.awaited OR OLD.serial_key IS NOT NULL) AND OLD.finished_at IS NULL
      AND (NEW.finished_at IS NOT NULL OR NEW.serial_key IS DISTINCT FROM OLD.serial_key))
EXECUTE FUNCTION waybill.note_release();

CREATE OR REPLACE TRIGGER release_on_delete AFTER DELETE ON waybill.job FOR EACH ROW
WHEN ((OLD.awaited OR OLD.serial_key IS NOT NULL) AND OLD.finished_at IS NULL)
EXECUTE FUNCTION waybill.note_release();

CREATE OR REPLACE FUNCTION waybill.guard_order() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'job % has been attempted, so it can no longer be made to wait for another', OLD.id
        USING ERRCODE = 'check_violation', HINT = 'Abandon the job, change it, then retry it.';
END $$;

CREATE OR REPLACE TRIGGER guard_order BEFORE UPDATE OF serial_key, after ON waybill.job FOR EACH ROW
WHEN (OLD.started_at IS NOT NULL AND OLD.finished_at IS NULL
      AND (nullif(NEW.serial_key, OLD.serial_key) IS NOT NULL OR NOT NEW.after <@ coalesce(OLD.after, '{}')))
EXECUTE FUNCTION waybill.guard_order();

CREATE OR REPLACE FUNCTION waybill.unpark() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.parked := false;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER unpark BEFORE UPDATE OF status, serial_key, after ON waybill.job FOR EACH ROW
WHEN (OLD.parked) EXECUTE FUNCTION waybill.unpark();

-- Acts on one release, as far as it can without waiting and in a moment. Returns whether that was all of it.
CREATE OR REPLACE FUNCTION waybill.act_on(r waybill.release) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    head constant bigint := CASE WHEN r.serial_key IS NOT NULL THEN waybill.serial_head(r.serial_key) END;
    waiters bigint[];
    locked bigint[];
BEGIN
    IF r.connections IS NOT NULL THEN
        UPDATE waybill.outage SET probe_at = now() WHERE connection = ANY (ARRAY(
            SELECT connection FROM waybill.outage WHERE connection = ANY (r.connections) FOR UPDATE SKIP LOCKED));
        RETURN true;
    END IF;
    waiters := ARRAY(SELECT waiter FROM waybill.wait WHERE blocker = r.job_id LIMIT 1000);
    -- Not by `parked`, which someone who holds the row may be changing.
    locked := ARRAY(SELECT id FROM waybill.job WHERE id = ANY (waiters || head) FOR UPDATE SKIP LOCKED);
    DELETE FROM waybill.wait WHERE blocker = r.job_id AND waiter = ANY (waiters)
        AND (waiter = ANY (locked) OR NOT EXISTS (SELECT FROM waybill.job WHERE id = waiter));
    -- One that comes after many is looked at again when the last is done, or any is not.
    UPDATE waybill.job j SET parked = false WHERE id = ANY (locked) AND parked
        AND (id = head OR NOT EXISTS (SELECT FROM waybill.wait WHERE waiter = j.id)
             OR NOT EXISTS (SELECT FROM waybill.job WHERE id = r.job_id AND status = 'done'));
    RETURN (head IS NULL OR head = ANY (locked)) AND NOT EXISTS (SELECT FROM waybill.wait WHERE blocker = r.job_id);
END $$;
