-- So that waybill.health reads no job that is done.
CREATE INDEX job_parked ON waybill.job (queue) WHERE parked;
CREATE INDEX job_abandoned ON waybill.job (finished_at) WHERE status = 'abandoned';

DROP FUNCTION IF EXISTS waybill.new_bookmark();
