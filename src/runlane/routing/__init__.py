"""Which model takes a call, and a receipt that says why. Routing makes no model request itself: its caller does."""

from runlane.routing.model import Model

__all__ = ["Model"]
