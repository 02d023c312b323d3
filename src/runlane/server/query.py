"""Refuses a query that its route would read only in part: an ignored filter or `dry_run` does more than was asked."""

from fastapi import Request

from runlane.schemas.errors import InvalidInput, suggestion
from runlane.server.problems import Problem


def check(request: Request, own_tenant: str) -> None:
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    seen = set()
    for name, value in request.query_params.multi_items():
        if name == "tenant":
            check_tenant(value, own_tenant)
        elif name not in known:
            hint = suggestion(name, known) or f" It takes {', '.join(known) or 'none'}."
            raise InvalidInput(f"This route has no query parameter {name!r:.80}.{hint}")
        elif name in seen:
            raise InvalidInput(f"The query gives {name} more than once, and it takes one value.")
        seen.add(name)


def check_tenant(given: str | None, own: str) -> None:
    if given not in (None, own):
        raise Problem(403, f"The token is for the tenant {own!r}, and can act in no other.")
