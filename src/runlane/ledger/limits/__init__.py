"""Budgets, rates and tenants' policies."""
