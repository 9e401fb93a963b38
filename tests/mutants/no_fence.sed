# Before giving up, the ledger is read but not written.
/^bool ledger_settle/,/^{/s/^{/{ if (transfer->job->give_up) { transfer->host->progress.knowledge = KNOWLEDGE_SETTLED; return true; }/
