"""Carries envelopes from the outbox to workers, and large values to the payload store."""
