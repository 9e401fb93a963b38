-- The states of a job, enforced for Waybill and for people alike.

-- Whether the current role owns the schema, or is a member of that role.
CREATE OR REPLACE FUNCTION waybill.acts_for(role name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM pg_namespace WHERE nspname = 'waybill' AND pg_has_role(nspowner, 'MEMBER'))
    OR EXISTS (SELECT FROM pg_roles WHERE rolname = role AND pg_has_role(oid, 'MEMBER'));

-- Notes what the claim needs to know, without judging the payload: the worker does that.
CREATE OR REPLACE FUNCTION waybill.read_payload() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target constant text := lower(translate(NEW.payload #>> '{target,table}', '"`[]', ''));
BEGIN
    IF getdatabaseencoding() = 'SQL_ASCII' THEN
        PERFORM convert_to(NEW.payload::text, 'UTF8');
    END IF;
    IF NEW.kind = 'sql' THEN
        NEW.source_connection := NULL;
        NEW.target_connection := lower(left(NEW.payload ->> 'connection', 64) COLLATE "C");
        NEW.turn := NULL;
        RETURN NEW;
    END IF;
    NEW.source_connection := lower(left(NEW.payload #>> '{source,connection}', 64) COLLATE "C");
    NEW.target_connection := lower(left(NEW.payload #>> '{target,connection}', 64) COLLATE "C");
    NEW.appends := coalesce(NEW.payload ->> 'mode', 'append') = 'append' AND NOT NEW.payload ?| '{cursor,apply}'
        AND NOT NEW.payload @? '$.source.tables[*] ? (exists(@.mode) || exists(@.cursor))';
    NEW.turn := CASE WHEN NEW.kind = 'transfer' THEN md5(NEW.target_connection || '/' ||
        split_part(coalesce(target, lower(translate(NEW.payload #>> '{source,table}', '"`[]', '')),
                            CASE WHEN NEW.payload -> 'source' ? 'tables' THEN '' END), '.', -1)) END;
    NEW.turn_schema := CASE WHEN NOT NEW.payload -> 'source' ? 'tables' THEN
        md5(coalesce(lower(NEW.payload #>> '{target,schema}'), substring(target FROM '^([^.]*)[.]'))) END;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER read_payload BEFORE INSERT OR UPDATE OF kind, payload ON waybill.job
FOR EACH ROW EXECUTE FUNCTION waybill.read_payload();

CREATE OR REPLACE FUNCTION waybill.guard_insert() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The scheduler enqueues in the name of the schedule's owner.
    IF (NEW.status, NEW.attempt, NEW.try_count) = ('ready', 0, 0) AND NEW.started_at IS NULL AND NEW.doubt_from IS NULL
       AND waybill.acts_for(NULL) THEN
        IF EXISTS (SELECT FROM waybill.schedule WHERE name = NEW.schedule AND owner = NEW.enqueued_by) THEN
            RETURN NEW;
        END IF;
    END IF;
    RAISE 'a new job must be ready, untried, and enqueued by the role that inserts it'
        USING ERRCODE = 'check_violation', HINT = 'Leave out status, attempt, try_count and enqueued_by.';
END $$;

CREATE OR REPLACE TRIGGER guard_insert BEFORE INSERT ON waybill.job FOR EACH ROW
WHEN (NEW.status <> 'ready' OR NEW.attempt <> 0 OR NEW.try_count <> 0 OR NEW.enqueued_by <> current_user
      OR NEW.started_at IS NOT NULL OR NEW.doubt_from IS NOT NULL)
EXECUTE FUNCTION waybill.guard_insert();

CREATE OR REPLACE FUNCTION waybill.guard_identity() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (NEW.id, NEW.batch_id, NEW.enqueued_by) IS DISTINCT FROM (OLD.id, OLD.batch_id, OLD.enqueued_by) THEN
        RAISE 'the id, batch_id and enqueued_by of job % cannot change', OLD.id USING ERRCODE = 'check_violation';
    END IF;
    IF OLD.started_at IS NOT NULL AND OLD.status <> 'abandoned'
       AND (NEW.kind, NEW.payload) IS DISTINCT FROM (OLD.kind, OLD.payload) THEN
        RAISE 'the payload of job % is fixed, as it has been attempted', OLD.id
            USING ERRCODE = 'check_violation', HINT = 'Abandon the job, change the payload, then retry it.';
    END IF;
    -- The new payload would run with the enqueuer's rights.
    IF (NEW.kind, NEW.payload) IS DISTINCT FROM (OLD.kind, OLD.payload) AND NOT waybill.acts_for(OLD.enqueued_by) THEN
        RAISE 'only "%" or the schema''s owner may change the payload of job %', OLD.enqueued_by, OLD.id
            USING ERRCODE = 'insufficient_privilege', HINT = 'Enqueue a job of your own.';
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION waybill.guard_move() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.attempt < OLD.attempt THEN
        RAISE 'the attempt of job % cannot fall', OLD.id USING ERRCODE = 'check_violation';
    ELSIF NEW.status = OLD.status THEN
        RETURN NEW;
    END IF;

    IF (OLD.status, NEW.status) NOT IN (
        ('ready', 'working'), ('working', 'done'), ('working', 'failed'), ('working', 'abandoned'),
        ('failed', 'ready'), ('failed', 'abandoned'), ('ready', 'abandoned'), ('abandoned', 'ready')) THEN
        RAISE 'job % cannot go from % to %', OLD.id, OLD.status, coalesce(NEW.status, 'NULL')
            USING ERRCODE = 'check_violation';
    END IF;
    IF NEW.status = 'working' THEN
        NEW.started_at := coalesce(OLD.started_at, now());
        NEW.claimed_at := clock_timestamp();
    ELSIF NEW.status = 'done' THEN
        NEW.finished_at := coalesce(NEW.finished_at, now());
    ELSIF NEW.status = 'abandoned' THEN
        IF NEW.doubt_from IS NOT NULL THEN
            RAISE 'job % may have been applied, so it cannot be abandoned yet', OLD.id USING ERRCODE = 'check_violation',
                HINT = 'Call waybill.abandon(id, reason), which asks the target first.';
        END IF;
        NEW.abandon_reason := coalesce(NEW.abandon_reason, 'by operator');
        NEW.abandon_date := coalesce(NEW.abandon_date, now());
        NEW.finished_at := NEW.abandon_date;
        NEW.give_up := NULL;
        DELETE FROM waybill.reject WHERE job_id = OLD.id;
    ELSIF OLD.status = 'abandoned' THEN
        -- It starts afresh: it waits for its turn, and extracts today's rows.
        NEW.abandon_reason := NULL;
        NEW.abandon_date := NULL;
        NEW.finished_at := NULL;
        NEW.started_at := NULL;
        NEW.try_count := 0;
        NEW.oldest_generation := OLD.attempt + 1;
        NEW.manifest := NULL;
        NEW.ledger_id := NULL;
        NEW.spool_store := NULL;
        NEW.is_long := false;
        NEW.awaited := false;
        NEW.result := NULL;
        PERFORM pg_notify('waybill', '');
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER guard_identity BEFORE UPDATE OF id, batch_id, enqueued_by, kind, payload ON waybill.job
FOR EACH ROW EXECUTE FUNCTION waybill.guard_identity();

-- The two moves that every job makes need no call, where they bring their own dates.
CREATE OR REPLACE TRIGGER guard_move BEFORE UPDATE OF attempt, status ON waybill.job FOR EACH ROW
WHEN ((NEW.attempt >= OLD.attempt AND CASE OLD.status
          WHEN 'ready' THEN NEW.status = 'working' AND NEW.started_at IS NOT NULL AND NEW.claimed_at >= now()
          WHEN 'working' THEN NEW.status = 'done' AND NEW.finished_at IS NOT NULL END) IS NOT TRUE)
EXECUTE FUNCTION waybill.guard_move();

-- Transactions that notify commit one at a time. So of those that begin together only one does, and a daemon that
-- is woken looks again a moment later.
CREATE OR REPLACE FUNCTION waybill.wake() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_try_advisory_xact_lock(hashtext('waybill wake'), (extract(epoch FROM now()) * 100 % 1000000)::integer) THEN
        PERFORM pg_notify('waybill', '');
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER wake AFTER INSERT ON waybill.job FOR EACH STATEMENT EXECUTE FUNCTION waybill.wake();
