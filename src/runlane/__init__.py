"""Durable task orchestration for agent jobs, on one PostgreSQL ledger."""
