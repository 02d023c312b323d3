"""Approvals, and the answers to them."""
