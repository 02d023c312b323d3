"""What one client remembers between its operations. Each operation takes it first, in the place of `self`."""

from dataclasses import dataclass


@dataclass
class Scope:
    borrowed_schema_checked: bool = False
