"""The HTTP server: the API, and what the console and the metrics are mounted on. It is loaded on use."""

from runlane.server import paths  # it registers a convertor, which must come before any route

__all__ = ["paths"]
