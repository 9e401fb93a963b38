-- Tells this queue's spool files from another's in a shared directory.
CREATE TABLE waybill.identity (id text NOT NULL);
CREATE UNIQUE INDEX identity_single ON waybill.identity ((true));
INSERT INTO waybill.identity VALUES (left(gen_random_uuid()::text, 8));

CREATE TABLE waybill.job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    batch_id uuid NOT NULL DEFAULT gen_random_uuid(),

    -- The user's.
    kind text NOT NULL DEFAULT 'transfer' CONSTRAINT known_kind CHECK (kind IN ('transfer', 'sql', 'compare')),
    payload jsonb NOT NULL,
    queue text NOT NULL DEFAULT 'default' CONSTRAINT short_queue_name CHECK (octet_length(queue) BETWEEN 1 AND 200),
    priority integer NOT NULL DEFAULT 0,
    run_at timestamptz NOT NULL DEFAULT now(),
    max_tries integer NOT NULL DEFAULT 5 CONSTRAINT at_least_one_try CHECK (max_tries >= 1),
    timeout interval CONSTRAINT sane_timeout CHECK (timeout > interval '0' AND timeout <= interval '100 years'),
    dedupe_key text,
    serial_key text,
    after bigint[],

    -- Waybill's.
    status text NOT NULL DEFAULT 'ready'
        CONSTRAINT known_status CHECK (status IN ('ready', 'working', 'done', 'failed', 'abandoned')),
    worker_id text,
    try_count integer NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 0,
    last_error text,
    abandon_reason text,
    abandon_date timestamptz,
    reg_date timestamptz NOT NULL DEFAULT now(),
    enqueued_by name NOT NULL DEFAULT current_user,
    result jsonb,
    schedule text, -- the one that enqueued it
    started_at timestamptz, -- of the first attempt since it was enqueued or retried; from then it holds its turn
    claimed_at timestamptz,
    finished_at timestamptz,

    -- The protocol's bookkeeping, which waybill.batch reports.
    doubt_from integer, -- the earliest attempt that may have applied the batch
    give_up text, -- an operator's reason, while the outcome is being settled
    settling boolean NOT NULL DEFAULT false, -- this attempt only settles the outcome, and costs no try
    halfway boolean NOT NULL DEFAULT false, -- its claim is durable but not marked committed
    undone_through integer NOT NULL DEFAULT 0, -- a person found that no attempt up to this one left anything
    is_long boolean NOT NULL DEFAULT false, -- too long for a spare worker, or for a bundle
    parked boolean NOT NULL DEFAULT false, -- it waits for another job, where claims need not read it
    awaited boolean NOT NULL DEFAULT false, -- a parked job comes after it
    oldest_generation integer NOT NULL DEFAULT 0,
    progress_mark bigint NOT NULL DEFAULT 0,
    spool_store text,
    phase text,
    rows_expected bigint,
    rows_extracted bigint,
    rows_sent bigint,
    manifest jsonb,

    -- Read from the payload, for the claim.
    source_connection text,
    target_connection text,
    turn text, -- stands for the target's connection and table
    turn_schema text, -- NULL, if the payload names none, may be any schema
    appends boolean NOT NULL DEFAULT false,
    -- The connections without which an attempt could do nothing.
    needs text[] GENERATED ALWAYS AS (array_remove(ARRAY[target_connection, CASE
        WHEN manifest IS NULL AND doubt_from IS NULL AND give_up IS NULL AND try_count < max_tries
        THEN source_connection END], NULL)) STORED,

    CONSTRAINT abandoned_has_reason_and_date CHECK (
        (status = 'abandoned') = (abandon_reason IS NOT NULL) AND (status = 'abandoned') = (abandon_date IS NOT NULL)),
    CONSTRAINT abandoned_is_settled CHECK (status <> 'abandoned' OR doubt_from IS NULL),
    CONSTRAINT finished_has_date CHECK ((status IN ('done', 'abandoned')) = (finished_at IS NOT NULL))
) WITH (fillfactor = 85);

CREATE UNIQUE INDEX job_batch ON waybill.job (batch_id);
CREATE UNIQUE INDEX job_dedupe ON waybill.job (dedupe_key);
CREATE INDEX job_ready ON waybill.job (queue, priority, run_at, id) WHERE status = 'ready' AND NOT parked;
CREATE INDEX job_failed ON waybill.job (run_at, id) WHERE status = 'failed';
CREATE INDEX job_working ON waybill.job (worker_id) WHERE status = 'working';
CREATE INDEX job_finished ON waybill.job (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX job_turn ON waybill.job (turn, appends) WHERE turn IS NOT NULL AND started_at IS NOT NULL AND finished_at IS NULL;
CREATE INDEX job_serial ON waybill.job (serial_key, id) WHERE serial_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX job_serial_holder ON waybill.job (serial_key, id)
    WHERE serial_key IS NOT NULL AND started_at IS NOT NULL AND finished_at IS NULL;

CREATE INDEX job_serial_unparked ON waybill.job (serial_key, id) WHERE serial_key IS NOT NULL AND status = 'ready' AND NOT parked;

-- The unfinished jobs that each parked job comes after.
CREATE TABLE waybill.wait (
    blocker bigint NOT NULL,
    waiter bigint NOT NULL,
    PRIMARY KEY (blocker, waiter)
);
CREATE INDEX wait_waiter ON waybill.wait (waiter);

-- What may let waiting jobs start: a job that ended, a serial key that is free, a connection to try now.
-- The next claim acts on it, so that whoever notes it locks nothing that a claim needs.
CREATE TABLE waybill.release (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint,
    serial_key text,
    connections text[]
);

-- One row for each attempt that did not succeed.
CREATE TABLE waybill.failure (
    job_id bigint NOT NULL,
    attempt integer NOT NULL,
    worker_id text,
    failed_at timestamptz NOT NULL DEFAULT now(),
    phase text,
    error text NOT NULL
);
CREATE INDEX failure_job ON waybill.failure (job_id);

CREATE TABLE waybill.reject (
    job_id bigint NOT NULL,
    batch_id uuid NOT NULL,
    table_name text NOT NULL, -- in a batch of several; otherwise empty
    row_number bigint NOT NULL,
    reason text NOT NULL,
    data jsonb NOT NULL,
    stage text NOT NULL,
    at_apply boolean NOT NULL,
    PRIMARY KEY (job_id, table_name, row_number)
);

CREATE TABLE waybill.job_archive (
    id bigint PRIMARY KEY,
    batch_id uuid NOT NULL,
    kind text NOT NULL,
    payload jsonb NOT NULL,
    queue text NOT NULL,
    priority integer NOT NULL,
    run_at timestamptz NOT NULL,
    max_tries integer NOT NULL,
    timeout interval,
    dedupe_key text,
    serial_key text,
    after bigint[],
    status text NOT NULL,
    outcome text NOT NULL,
    worker_id text,
    try_count integer NOT NULL,
    attempt integer NOT NULL,
    last_error text,
    abandon_reason text,
    abandon_date timestamptz,
    reg_date timestamptz NOT NULL,
    enqueued_by name NOT NULL,
    schedule text,
    result jsonb,
    manifest jsonb,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    history jsonb NOT NULL,
    archived_at timestamptz NOT NULL DEFAULT now(),
    archived_by name NOT NULL DEFAULT session_user
);

CREATE INDEX job_archive_age ON waybill.job_archive (archived_at);

-- Archived jobs' batches that may still have a row in their target's ledger.
CREATE TABLE waybill.prunable (
    batch_id uuid PRIMARY KEY,
    connection text NOT NULL,
    archived_at timestamptz NOT NULL DEFAULT now(),
    sweep uuid, -- the last one that took it
    swept_at timestamptz
);
CREATE INDEX prunable_age ON waybill.prunable (connection, archived_at);
CREATE INDEX prunable_sweep ON waybill.prunable (sweep) WHERE sweep IS NOT NULL;

CREATE TABLE waybill.schedule (
    name text PRIMARY KEY,
    cron text NOT NULL,
    time_zone text NOT NULL DEFAULT 'UTC',
    kind text NOT NULL DEFAULT 'transfer' CONSTRAINT known_kind CHECK (kind IN ('transfer', 'sql', 'compare')),
    payload jsonb NOT NULL,
    enabled boolean NOT NULL DEFAULT true,
    queue text NOT NULL DEFAULT 'default' CONSTRAINT short_queue_name CHECK (octet_length(queue) BETWEEN 1 AND 200),
    priority integer NOT NULL DEFAULT 0,
    max_tries integer NOT NULL DEFAULT 5 CONSTRAINT at_least_one_try CHECK (max_tries >= 1),
    timeout interval CONSTRAINT sane_timeout CHECK (timeout > interval '0' AND timeout <= interval '100 years'),

    -- Waybill's.
    next_run timestamptz, -- NULL while it is not enabled
    last_run timestamptz,
    last_job_id bigint,
    last_error text,
    owner name NOT NULL DEFAULT current_user -- who wrote the payload; its jobs are enqueued in that role's name
);
CREATE INDEX schedule_due ON waybill.schedule (next_run);
CREATE INDEX job_schedule ON waybill.job (schedule) WHERE schedule IS NOT NULL AND finished_at IS NULL;

CREATE TABLE waybill.paused (
    queue text PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT now(),
    paused_by name NOT NULL
);

-- When each piece of maintenance last ran to its end, on any daemon.
CREATE TABLE waybill.chore (
    name text PRIMARY KEY,
    ran_at timestamptz,
    last_error text
) WITH (fillfactor = 20);
INSERT INTO waybill.chore (name) VALUES ('reaper'), ('archiver');

-- A daemon's row is the lease on all of its jobs.
CREATE TABLE waybill.daemon (
    name text PRIMARY KEY,
    version text NOT NULL,
    spool_store text NOT NULL,
    lease interval NOT NULL,
    late_after interval NOT NULL,
    queues text[], -- NULL for all
    backend_pid integer, -- NULL behind a pooler
    spool_used bigint, -- in bytes
    spool_free bigint,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL
) WITH (fillfactor = 20);

-- Connections that are down. Their jobs wait, but for one at each probe_at.
CREATE TABLE waybill.outage (
    connection text PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 1,
    probe_at timestamptz NOT NULL,
    last_error text
);

-- Batches that may have a stage on their target, to be swept once the job is over.
CREATE TABLE waybill.leftover (
    batch_id uuid NOT NULL,
    connection text NOT NULL,
    job_id bigint NOT NULL,
    attempt integer NOT NULL,
    sweeps integer NOT NULL DEFAULT 0,
    sweep_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (batch_id, connection)
);
