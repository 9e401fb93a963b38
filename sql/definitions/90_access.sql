-- Who may do what. A role sees the rows of its own jobs; a reader sees all, and an operator may change all.

DO $$
DECLARE
    reads constant text := $p$(SELECT has_table_privilege('waybill.reader_badge'::regclass, 'SELECT'))$p$;
    operates constant text := $p$(SELECT has_table_privilege('waybill.operator_badge'::regclass, 'SELECT'))$p$;
    policy record;
BEGIN
    FOR policy IN SELECT * FROM (VALUES
        ('job', 'own', 'ALL', 'enqueued_by = current_user'),
        ('job', 'reader', 'SELECT', reads),
        ('job', 'operator', 'ALL', operates),
        ('job_archive', 'visible', 'SELECT', 'enqueued_by = current_user OR ' || reads),
        ('failure', 'visible', 'SELECT', 'EXISTS (SELECT FROM waybill.job WHERE id = job_id)'),
        ('reject', 'visible', 'SELECT', 'EXISTS (SELECT FROM waybill.job WHERE id = job_id)'
                                        ' OR EXISTS (SELECT FROM waybill.job_archive WHERE id = job_id)'),
        ('schedule', 'reader', 'SELECT', 'owner = current_user OR ' || reads),
        ('schedule', 'operator', 'ALL', operates)
    ) policies (relation, name, command, condition) LOOP
        EXECUTE format('ALTER TABLE waybill.%1$I ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS %2$I ON waybill.%1$I;'
                       ' CREATE POLICY %2$I ON waybill.%1$I FOR %3$s USING (%4$s)',
                       policy.relation, policy.name, policy.command, policy.condition);
    END LOOP;
END $$;

-- Levels add up. 'none' takes all of them away.
CREATE OR REPLACE FUNCTION waybill.grant_access(role name, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_columns constant text := 'kind, payload, queue, priority, run_at, max_tries, timeout, dedupe_key, serial_key, after';
    schedule_columns constant text := 'name, cron, time_zone, kind, payload, enabled, queue, priority, max_tries, timeout';
    privilege text;
BEGIN
    IF NOT waybill.acts_for(NULL) THEN
        RAISE 'only the owner of the waybill schema may grant access' USING ERRCODE = 'insufficient_privilege';
    ELSIF (level IN ('read', 'enqueue', 'operate', 'none')) IS NOT TRUE THEN
        RAISE 'unknown level "%"', level USING HINT = 'Give ''read'', ''enqueue'', ''operate'' or ''none''.';
    ELSIF level = 'none' THEN
        IF role = (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'waybill') THEN
            RAISE 'role "%" owns the waybill schema', role USING HINT = 'Name another role.';
        END IF;
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA waybill FROM %1$I; REVOKE ALL ON SCHEMA waybill FROM %1$I', role);
        RETURN;
    END IF;
    FOR privilege IN SELECT what FROM (VALUES
        ('{read,enqueue,operate}', 'USAGE ON SCHEMA waybill'),
        ('{read,enqueue,operate}', 'SELECT ON waybill.job, waybill.job_archive, waybill.failure, waybill.reject,'
            ' waybill.schedule, waybill.batch, waybill.status, waybill.health, waybill.queue, waybill.migration'),
        ('{read,operate}', 'SELECT ON waybill.reader_badge, waybill.daemon, waybill.live_daemon, waybill.outage,'
            ' waybill.paused, waybill.chore, waybill.leftover'),
        ('{enqueue,operate}', format('INSERT (%1$s), UPDATE (%1$s) ON waybill.job', job_columns)),
        ('{operate}', 'SELECT ON waybill.operator_badge'),
        ('{operate}', 'DELETE ON waybill.job, waybill.schedule'),
        ('{operate}', format('INSERT (%1$s), UPDATE (%1$s, next_run) ON waybill.schedule', schedule_columns))
    ) privileges (levels, what) WHERE level = ANY (levels::text[]) LOOP
        EXECUTE format('GRANT %s TO %I', privilege, role);
    END LOOP;
END $$;

-- These run as the owner, so no one else may attach them to a table of theirs.
REVOKE ALL ON FUNCTION waybill.archive_job(), waybill.note_release() FROM PUBLIC;
