"""The ledger's side of a broker."""
