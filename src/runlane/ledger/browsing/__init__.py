"""The reads that only the console needs. Each is for one tenant, and stops at a bound that no ledger's size moves."""
