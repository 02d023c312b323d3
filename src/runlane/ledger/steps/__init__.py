"""A task's journal: its steps, waits, reviews and clean-up."""
