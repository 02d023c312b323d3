"""The route for the audit log."""

from pydantic import TypeAdapter

from runlane.ledger.audit_log.operations import audit_log
from runlane.server.api.routes import Routes

routes = Routes("/audit-log", tag="audit log")

routes.offer(
    "GET",
    audit_log,
    "Who changed what in the tenant, newest first.",
    name="list_audit_log",
    query="actor, action, subject, since, until",
    paged=(TypeAdapter(int), "id"),
)
