-- Which ledger knows the outcome of a batch that is in doubt.
ALTER TABLE waybill.job ADD ledger_id bigint;
