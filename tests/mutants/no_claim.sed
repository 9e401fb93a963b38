# A first attempt's claim cannot lose.
/^bool ledger_claim_first/,/^{/s/^{/{ transfer->holder = ""; return true;/
/^static bool mark_committed/,/^}/s/return affected == 1/return true/
