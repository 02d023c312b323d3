"""Models, enums and input checks. No I/O."""
