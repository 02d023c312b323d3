"""Decides when a task starts, and what a missed start means."""
