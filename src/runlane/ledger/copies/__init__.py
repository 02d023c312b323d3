"""Telling a ledger from its copies."""
