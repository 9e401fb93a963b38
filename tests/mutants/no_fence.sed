# Before giving up, the ledger is read but not written.
/^bool ledger_reconcile/,/^{/s/^{/{ if (transfer->job->give_up) { transfer->host->progress.knowledge = KNOWLEDGE_SETTLED; return true; }/
