"""Sessions: their lines, and the envelopes that move them."""
