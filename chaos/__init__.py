"""Puts real processes under a mixed load and random faults, and judges what they logged. See docs/faults.md."""
