"""Who changed what, and when. `ledger/audit.py` is another thing: the check of the promises."""
