"""Alembic's entry point. `ledger/migrate.py` supplies the connection, the transaction and the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="runlane")
context.run_migrations()
