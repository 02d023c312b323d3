"""What the ledger knows of a broker's channels."""
