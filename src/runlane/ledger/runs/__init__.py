"""Attempts: claiming, leases, settling, and the sweep that recovers them."""
