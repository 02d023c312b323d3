"""Steps and effects that are declared once, with their policy, and then called with a context."""

from collections.abc import Awaitable, Callable
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from runlane.schemas import checks
from runlane.schemas.checks import Duration
from runlane.schemas.errors import InvalidInput
from runlane.schemas.options import Retry, call_options
from runlane.workers.context import Context, Pending
from runlane.workers.sync_context import SyncContext

P = ParamSpec("P")
T = TypeVar("T")


class Declared(Generic[P, T]):
    """Call it with the context first: `await fetch(ctx, url)`. `function` is the plain function."""

    def __init__(
        self, kind: str, function: Callable[..., Any], name: str, identity: Callable[..., object] | None, **policy: Any
    ) -> None:
        self.function = function
        self._kind, self._name, self._identity, self._policy = kind, name, identity, policy
        update_wrapper(self, function, updated=())

    @overload
    def __call__(self, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    @overload
    def __call__(self, ctx: SyncContext, /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def __call__(self, ctx: object = None, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(ctx, (Context, SyncContext)):
            raise InvalidInput(f"{self._name!r} is declared as a durable {self._kind}, so it takes the context first.")
        identity = self._identity(*args, **kwargs) if self._identity else ctx._options.identity
        own = zip(("retry", "timeout", "undo"), ctx._options, strict=False)
        policy: dict[str, Any] = self._policy | {option: value for option, value in own if value is not None}
        return getattr(ctx.options(identity=identity, **policy), self._kind)(self._name, self.function, *args, **kwargs)


class Declare(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Declared[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Declared[P, T]: ...


class Decorator:
    """Use it bare, or with options. `name` defaults to the function's. `identity` is a function of its arguments."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Declared[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Declared[P, T]: ...
    @overload
    def __call__(
        self,
        /,
        *,
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        undo: Callable[..., object] | None = None,
        identity: Callable[..., object] | None = None,
    ) -> Declare: ...
    def __call__(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        undo: Callable[..., object] | None = None,
        identity: Callable[..., object] | None = None,
    ) -> Any:
        call_options(retry, timeout, undo, None)  # so that a fault points here
        if identity is not None and not callable(identity):
            raise InvalidInput("identity must be a function of the call's arguments.")

        def declare(function: Callable[..., Any]) -> Declared[..., Any]:
            if not callable(function):
                raise InvalidInput(f"@{self._kind} takes its options by name, as in @{self._kind}(name='fetch').")
            known_as = checks.name(getattr(function, "__name__", "") if name is None else name, "name")
            plain_undo = undo.function if isinstance(undo, Declared) else undo
            return Declared(self._kind, function, known_as, identity, retry=retry, timeout=timeout, undo=plain_undo)

        return declare if function is None else declare(function)


step = Decorator("step")
effect = Decorator("effect")
