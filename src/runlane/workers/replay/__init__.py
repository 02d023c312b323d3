"""Replay: what a run does with the journal that earlier runs left. It does no I/O."""
