"""Routes over operations. Each takes its role from its operation, and refuses a caller before it looks at the body."""

import re
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any, get_args, get_origin

from fastapi import APIRouter, Depends

from runlane.ledger.access import RULES, F, Operation
from runlane.server.access import Admitted, Caller, bearer_with
from runlane.server.api.paging import Page


class Routes:
    def __init__(self, prefix: str = "", tag: str | None = None) -> None:
        self.router = APIRouter(prefix=prefix, tags=[tag] if tag else None)

    def over(self, route: str, operation: Operation[..., Any], **options: Any) -> Callable[[F], F]:
        """Decorates a route, such as `GET /{task_id}`, that has something to parse or to shape."""
        method, _, path = route.partition(" ")
        admission = Depends(bearer_with(RULES[operation].role))
        return self.router.api_route(path, methods=[method], dependencies=[admission], **options)

    def offer(
        self,
        route: str,
        operation: Operation[..., Any],
        about: str | None = None,
        *,
        name: str | None = None,
        body: Any = None,
        gives: Any = None,
        **options: Any,
    ) -> None:
        """A route that passes the operation the parameters in its path, in order, and its body's fields by name.

        It answers with the result, in the form of `gives` if that is set. A list is one page, and None is 204.
        """
        in_path = re.findall(r"\{(\w+)", route)
        result = get_args(signature(operation).return_annotation)[2]
        if is_list := get_origin(result) is list:
            result = Page[get_args(result)[0]]  # type: ignore[misc]
        elif result in (None, type(None)):
            result, options = None, {"status_code": 204, **options}

        async def endpoint(caller: Caller, **given: Any) -> Any:
            found = await caller.do(operation, *(given[it] for it in in_path), **dict(given.get("body") or {}))
            return Page(items=found, next=None) if is_list else found

        taken = {"caller": Admitted, **dict.fromkeys(in_path, str)}
        parameters = [Parameter(it, Parameter.KEYWORD_ONLY, annotation=kind) for it, kind in taken.items()]
        if body:
            default = None if type(None) in get_args(body) else Parameter.empty
            parameters.append(Parameter("body", Parameter.KEYWORD_ONLY, annotation=body, default=default))
        vars(endpoint).update(__signature__=Signature(parameters, return_annotation=gives or result))
        self.over(route, operation, name=name or operation.__name__, description=about, **options)(endpoint)
