"""Tasks: their rows, their states, enqueuing them, and what people do to them."""
