-- Recurring jobs: cron expressions, and the enqueueing of each tick.

-- The numbers that one field allows. `names` stand for `low` and the numbers that follow it.
CREATE OR REPLACE FUNCTION waybill.cron_field(field text, what text, low integer, high integer, names text[] DEFAULT '{}')
RETURNS integer[] LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part text;
    pieces text[];
    bounds integer[];
    allowed integer[] := '{}';
BEGIN
    FOREACH part IN ARRAY string_to_array(field, ',') LOOP
        pieces := regexp_match(part, '^(?:[*]|([0-9]{1,2}|[a-z]{3,9})(?:-([0-9]{1,2}|[a-z]{3,9}))?)(?:/([0-9]{1,2}))?$');
        bounds := ARRAY(
            SELECT CASE WHEN piece ~ '^[0-9]' THEN piece::integer
                        ELSE (SELECT low + min(n)::integer - 1 FROM unnest(names) WITH ORDINALITY each (name, n)
                              WHERE piece IN (name, left(name, 3))) END
            FROM unnest(ARRAY[coalesce(pieces[1], low::text),
                              coalesce(pieces[2], CASE WHEN pieces[3] IS NULL THEN pieces[1] END, high::text)]) piece);
        -- In fri-sun, Sunday is day 7.
        IF high = 7 AND bounds[1] > 0 AND bounds[2] = 0 THEN
            bounds[2] := 7;
        END IF;
        IF pieces IS NULL OR (low <= bounds[1] AND bounds[1] <= bounds[2] AND bounds[2] <= high) IS NOT TRUE
           OR pieces[3]::integer NOT BETWEEN 1 AND high + 1 THEN
            RAISE '"%" is not a % in a cron expression', part, what USING ERRCODE = 'check_violation',
                HINT = format('Give * or numbers from %s to %s%s: one, a rising range a-b, a list, or with a step /n.',
                              low, high, ', or names such as ' || left(names[1], 3));
        END IF;
        allowed := allowed || ARRAY(SELECT generate_series(bounds[1], bounds[2], coalesce(pieces[3]::integer, 1)));
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(allowed));
END $$;

-- AT TIME ZONE also takes abbreviations, which know no daylight saving, and POSIX forms, whose sign is reversed.
CREATE OR REPLACE FUNCTION waybill.zone_name(given text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF upper(given) !~ '^(UTC|GMT|[A-Z]+(/[A-Z_-]+)+|ETC/GMT[-+][0-9]+)$' THEN
        RAISE invalid_parameter_value;
    END IF;
    PERFORM now() AT TIME ZONE given;
    RETURN given;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE '"%" is not the name of a time zone', given USING ERRCODE = 'check_violation',
        HINT = 'Give UTC, or a name from pg_timezone_names such as Europe/Berlin.';
END $$;

-- The first tick after that moment. PostgreSQL gives each clock time one instant, even where daylight saving
-- skips or repeats it, so each runs once.
CREATE OR REPLACE FUNCTION waybill.next_run(cron text, time_zone text DEFAULT 'UTC', after timestamptz DEFAULT now())
RETURNS timestamptz LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    macros constant jsonb := '{"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *",
        "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}';
    plain constant text := btrim(regexp_replace(lower(left(cron, 1001) COLLATE "C"), '[[:space:]\u00A0]+', ' ', 'g'));
    fields constant text[] := string_to_array(coalesce(macros ->> plain, plain), ' ');
    today constant date := after AT TIME ZONE waybill.zone_name(time_zone);
    minutes integer[];
    hours integer[];
    days integer[];
    months integer[];
    weekdays integer[];
    tick timestamptz;
BEGIN
    IF cardinality(fields) <> 5 OR length(cron) > 1000 THEN
        RAISE 'cron expression "%" does not have five fields, in at most 1000 characters', left(cron, 100)
            USING ERRCODE = 'check_violation',
            HINT = 'Give the minute, hour, day of the month, month and day of the week: 30 2 * * mon-fri';
    END IF;
    minutes := waybill.cron_field(fields[1], 'minute', 0, 59);
    hours := waybill.cron_field(fields[2], 'hour', 0, 23);
    days := waybill.cron_field(fields[3], 'day of the month', 1, 31);
    months := waybill.cron_field(fields[4], 'month', 1, 12,
        '{january,february,march,april,may,june,july,august,september,october,november,december}');
    weekdays := waybill.cron_field(fields[5], 'day of the week', 0, 7,
        '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}');

    -- A skipped time can land on the next day, so neighbouring days are compared. The calendar repeats in 28 years.
    SELECT min(instant) INTO tick
    FROM (SELECT day FROM (SELECT today + generate_series(-1, 28 * 366) AS day) every,
              LATERAL (SELECT extract(day FROM day) = ANY (days) AS by_date,
                              ARRAY[extract(dow FROM day), extract(isodow FROM day)]::integer[] && weekdays AS by_weekday) m
          WHERE extract(month FROM day) = ANY (months)
            AND CASE WHEN fields[3] LIKE '*%' OR fields[5] LIKE '*%' THEN by_date AND by_weekday ELSE by_date OR by_weekday END
          LIMIT 4) matching,
        unnest(hours) h, unnest(minutes) m,
        LATERAL (SELECT (day + make_time(h, m, 0)) AT TIME ZONE time_zone AS instant) i
    WHERE instant > after;
    IF tick IS NULL THEN
        RAISE 'cron expression "%" names no date that exists', cron
            USING ERRCODE = 'check_violation', HINT = 'Correct the day of the month, or the month.';
    END IF;
    RETURN tick;
END $$;

CREATE OR REPLACE FUNCTION waybill.guard_schedule() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given constant timestamptz := nullif(NEW.next_run, OLD.next_run);
BEGIN
    IF (NEW.cron, NEW.time_zone, NEW.enabled) IS DISTINCT FROM (OLD.cron, OLD.time_zone, OLD.enabled)
       OR NEW.next_run IS NULL THEN
        -- Called in any case, since it checks the expression and the zone.
        NEW.next_run := waybill.next_run(NEW.cron, NEW.time_zone);
        NEW.next_run := coalesce(given, NEW.next_run);
    END IF;
    IF NOT NEW.enabled THEN
        NEW.next_run := NULL;
    END IF;
    IF (NEW.kind, NEW.payload) IS DISTINCT FROM (OLD.kind, OLD.payload) AND NOT waybill.acts_for(NULL) THEN
        NEW.owner := current_user;
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER guard_schedule BEFORE INSERT OR UPDATE ON waybill.schedule
FOR EACH ROW EXECUTE FUNCTION waybill.guard_schedule();

-- A tick and its job commit together, under the schedule's row lock. A tick that is overdue, because no daemon ran
-- or the last job is unfinished, stands for all that were missed.
CREATE OR REPLACE FUNCTION waybill.run_schedules() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s waybill.schedule;
BEGIN
    FOR s IN SELECT * FROM waybill.schedule o
             WHERE next_run <= now() AND NOT EXISTS (SELECT FROM waybill.job WHERE schedule = o.name AND finished_at IS NULL)
             ORDER BY last_error IS NOT NULL, next_run LIMIT 50 FOR UPDATE SKIP LOCKED LOOP
        BEGIN
            INSERT INTO waybill.job (kind, payload, queue, priority, max_tries, timeout, schedule, enqueued_by)
            VALUES (s.kind, s.payload, s.queue, s.priority, s.max_tries, s.timeout, s.name, s.owner)
            RETURNING id INTO s.last_job_id;
            UPDATE waybill.schedule SET next_run = waybill.next_run(cron, time_zone), last_run = now(),
                last_job_id = s.last_job_id, last_error = NULL
            WHERE name = s.name;
        EXCEPTION WHEN OTHERS THEN
            UPDATE waybill.schedule SET last_error = SQLERRM WHERE name = s.name AND last_error IS DISTINCT FROM SQLERRM;
        END;
    END LOOP;
END $$;
