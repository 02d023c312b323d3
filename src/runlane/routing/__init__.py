"""Which model takes a call, and a receipt that says why. Routing makes no model request itself: its caller does."""

from runlane.routing.model import Model
from runlane.routing.receipts import Candidate, Rating

__all__ = ["Candidate", "Model", "Rating"]
