"""The clients. Each method's logic is one operation in the modules beside this, and both classes only run it."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from runlane.accounts import operations as account_ops
from runlane.decisions import operations as decision_ops
from runlane.goals import operations as goal_ops
from runlane.ledger.access import Scope
from runlane.ledger.connections.database import AsyncDatabase, Database
from runlane.ledger.ops import Op
from runlane.platform.client import apply as apply_ops
from runlane.platform.client import approvals as approval_ops
from runlane.platform.client import bulk, outputs
from runlane.platform.client import reviews as review_ops
from runlane.platform.client import schedules as schedule_ops
from runlane.platform.client import sessions as session_ops
from runlane.platform.client import tasks as task_ops
from runlane.platform.client import timeline as timeline_ops
from runlane.platform.client import why as why_ops
from runlane.platform.location import locator
from runlane.routing import operations as receipt_ops
from runlane.routing.client import AsyncRouting, Routing

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Scope, P], Op[T]]


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._database.run(operation(self._scope, *args, **kwargs))

    return method


def _awaited(operation: Operation[P, T]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._database.run(operation(self._scope, *args, **kwargs))

    return method


class Client(Routing):
    """Connects on first use, and again by itself after a database restart. Safe to share between threads."""

    def __init__(self, url: str | None = None) -> None:
        self._database = Database(locator(url))
        super().__init__(self._database.locate)
        self._scope = Scope()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop_deciding()
        self._database.close()

    def events(self, id: str, *, after: int = 0) -> Iterator[Any]:
        """Follows a task's progress stream until the task is final, leaving out its first `after` events."""
        stream = outputs.EventStream(id, after)
        while not stream.ended:
            yield from self._database.run(stream.more())

    enqueue = _blocking(task_ops.enqueue)
    enqueue_many = _blocking(task_ops.enqueue_many)
    get = _blocking(task_ops.get)
    wait = _blocking(task_ops.wait)
    tasks = _blocking(task_ops.tasks)
    runs = _blocking(task_ops.runs)
    timeline = _blocking(timeline_ops.timeline)
    cancel = _blocking(task_ops.cancel)
    retry = _blocking(task_ops.retry)
    expedite = _blocking(task_ops.expedite)
    cancel_many = _blocking(bulk.cancel_many)
    retry_many = _blocking(bulk.retry_many)
    why = _blocking(why_ops.why)
    signal = _blocking(task_ops.signal)
    questions = _blocking(review_ops.questions)
    review = _blocking(review_ops.review)
    review_many = _blocking(review_ops.review_many)
    audit = _blocking(task_ops.audit)
    approvals = _blocking(approval_ops.approvals)
    approval = _blocking(approval_ops.approval)
    approve = _blocking(approval_ops.approve)
    reject = _blocking(approval_ops.reject)
    create_token = _blocking(account_ops.create_token)
    tokens = _blocking(account_ops.tokens)
    revoke_token = _blocking(account_ops.revoke_token)
    accounts = _blocking(account_ops.accounts)
    set_role = _blocking(account_ops.set_role)
    disable_account = _blocking(account_ops.disable_account)
    enable_account = _blocking(account_ops.enable_account)
    remove_account = _blocking(account_ops.remove_account)
    sessions = _blocking(session_ops.sessions)
    pause = _blocking(session_ops.pause)
    resume = _blocking(session_ops.resume)
    artifacts = _blocking(outputs.artifacts)
    artifact = _blocking(outputs.artifact)
    decisions = _blocking(decision_ops.decisions)
    conclude = _blocking(decision_ops.conclude)
    clear_flag = _blocking(decision_ops.clear_flag)
    receipts = _blocking(receipt_ops.receipts)
    receipt = _blocking(receipt_ops.receipt)
    apply = _blocking(apply_ops.apply)
    set_schedule = _blocking(schedule_ops.set_schedule)
    schedule = _blocking(schedule_ops.schedule)
    schedules = _blocking(schedule_ops.schedules)
    remove_schedule = _blocking(schedule_ops.remove_schedule)
    pause_schedule = _blocking(schedule_ops.pause_schedule)
    resume_schedule = _blocking(schedule_ops.resume_schedule)
    trigger_schedule = _blocking(schedule_ops.trigger_schedule)
    backfill = _blocking(schedule_ops.backfill)
    schedule_history = _blocking(schedule_ops.schedule_history)
    schedule_slot = _blocking(schedule_ops.schedule_slot)
    create_goal = _blocking(goal_ops.create_goal)
    goal = _blocking(goal_ops.goal)
    goals = _blocking(goal_ops.goals)
    goal_snapshot = _blocking(goal_ops.goal_snapshot)
    goal_history = _blocking(goal_ops.goal_history)
    edit_goal = _blocking(goal_ops.edit_goal)
    pause_goal = _blocking(goal_ops.pause_goal)
    resume_goal = _blocking(goal_ops.resume_goal)
    cancel_goal = _blocking(goal_ops.cancel_goal)
    complete_goal = _blocking(goal_ops.complete_goal)
    set_requirement = _blocking(goal_ops.set_requirement)
    publish_version = _blocking(goal_ops.publish_version)
    check_requirement = _blocking(goal_ops.check_requirement)
    read_version = _blocking(goal_ops.read_version)


class AsyncClient(AsyncRouting):
    """`Client`, with every method awaited."""

    def __init__(self, url: str | None = None) -> None:
        super().__init__(AsyncDatabase(locator(url)))
        self._scope = Scope()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._stop_deciding()
        self._database.close()

    async def events(self, id: str, *, after: int = 0) -> AsyncIterator[Any]:
        """Follows a task's progress stream until the task is final, leaving out its first `after` events."""
        stream = outputs.EventStream(id, after)
        while not stream.ended:
            for event in await self._database.run(stream.more()):
                yield event

    enqueue = _awaited(task_ops.enqueue)
    enqueue_many = _awaited(task_ops.enqueue_many)
    get = _awaited(task_ops.get)
    wait = _awaited(task_ops.wait)
    tasks = _awaited(task_ops.tasks)
    runs = _awaited(task_ops.runs)
    timeline = _awaited(timeline_ops.timeline)
    cancel = _awaited(task_ops.cancel)
    retry = _awaited(task_ops.retry)
    expedite = _awaited(task_ops.expedite)
    cancel_many = _awaited(bulk.cancel_many)
    retry_many = _awaited(bulk.retry_many)
    why = _awaited(why_ops.why)
    signal = _awaited(task_ops.signal)
    questions = _awaited(review_ops.questions)
    review = _awaited(review_ops.review)
    review_many = _awaited(review_ops.review_many)
    audit = _awaited(task_ops.audit)
    approvals = _awaited(approval_ops.approvals)
    approval = _awaited(approval_ops.approval)
    approve = _awaited(approval_ops.approve)
    reject = _awaited(approval_ops.reject)
    create_token = _awaited(account_ops.create_token)
    tokens = _awaited(account_ops.tokens)
    revoke_token = _awaited(account_ops.revoke_token)
    accounts = _awaited(account_ops.accounts)
    set_role = _awaited(account_ops.set_role)
    disable_account = _awaited(account_ops.disable_account)
    enable_account = _awaited(account_ops.enable_account)
    remove_account = _awaited(account_ops.remove_account)
    sessions = _awaited(session_ops.sessions)
    pause = _awaited(session_ops.pause)
    resume = _awaited(session_ops.resume)
    artifacts = _awaited(outputs.artifacts)
    artifact = _awaited(outputs.artifact)
    decisions = _awaited(decision_ops.decisions)
    conclude = _awaited(decision_ops.conclude)
    clear_flag = _awaited(decision_ops.clear_flag)
    receipts = _awaited(receipt_ops.receipts)
    receipt = _awaited(receipt_ops.receipt)
    apply = _awaited(apply_ops.apply)
    set_schedule = _awaited(schedule_ops.set_schedule)
    schedule = _awaited(schedule_ops.schedule)
    schedules = _awaited(schedule_ops.schedules)
    remove_schedule = _awaited(schedule_ops.remove_schedule)
    pause_schedule = _awaited(schedule_ops.pause_schedule)
    resume_schedule = _awaited(schedule_ops.resume_schedule)
    trigger_schedule = _awaited(schedule_ops.trigger_schedule)
    backfill = _awaited(schedule_ops.backfill)
    schedule_history = _awaited(schedule_ops.schedule_history)
    schedule_slot = _awaited(schedule_ops.schedule_slot)
    create_goal = _awaited(goal_ops.create_goal)
    goal = _awaited(goal_ops.goal)
    goals = _awaited(goal_ops.goals)
    goal_snapshot = _awaited(goal_ops.goal_snapshot)
    goal_history = _awaited(goal_ops.goal_history)
    edit_goal = _awaited(goal_ops.edit_goal)
    pause_goal = _awaited(goal_ops.pause_goal)
    resume_goal = _awaited(goal_ops.resume_goal)
    cancel_goal = _awaited(goal_ops.cancel_goal)
    complete_goal = _awaited(goal_ops.complete_goal)
    set_requirement = _awaited(goal_ops.set_requirement)
    publish_version = _awaited(goal_ops.publish_version)
    check_requirement = _awaited(goal_ops.check_requirement)
    read_version = _awaited(goal_ops.read_version)
