"""The PostgreSQL server that runlane starts by itself when no database URL is set."""

from runlane.embedded.server import EmbeddedPostgres

__all__ = ["EmbeddedPostgres"]
