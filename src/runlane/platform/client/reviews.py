"""The clients' operations on the questions that tasks have for people."""

import json
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from runlane.ledger.access import Forbidden, Scope, allow
from runlane.ledger.ops import Op
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.steps import reviews as ledger
from runlane.platform.client import tasks
from runlane.platform.client.bulk import Confirm, goes_ahead
from runlane.schemas import checks, records
from runlane.schemas.errors import Conflict, InvalidInput
from runlane.schemas.operations import BulkResult, Refusal
from runlane.schemas.records import Task
from runlane.schemas.reviews import Kind, ReviewQuestion, call_id, check_result
from runlane.schemas.roles import Role
from runlane.schemas.spec import listing
from runlane.schemas.values import classes, packing

_KINDS: tuple[str, ...] = get_args(Kind)
_KEEPS = ("happened", "same")


@allow(Role.VIEWER)
def questions(
    self: Scope,
    /,
    task_id: str | None = None,
    *,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    effect: str | None = None,
    kind: str | None = None,
    limit: int = 100,
    after: str | None = None,
) -> Op[list[ReviewQuestion]]:
    """What waits for a review, oldest first. For the next page, pass the last one's id as `after`."""
    equal = _filter(effect, kind, tenant=tenant, session=session, name=name)
    if task_id is not None:
        equal["task_id"] = yield from self.require("task", records.task_id(task_id))
    if after is not None:
        equal["after"] = call_id(after, "after")
    found = yield from ledger.questions(equal, checks.integer(limit, "limit", least=0))
    if not found and task_id is not None:
        yield from task_reads.state(equal["task_id"])  # tells a task with none from no task
    return found if self.may(Role.APPROVER) else [it.without_calls() for it in found]


@allow(Role.APPROVER, "task")
def correctable(self: Scope, /, id: str) -> Op[list[ReviewQuestion]]:
    """A task's questions whose answers can still be corrected."""
    return ledger.answerable({"task_id": records.task_id(id)}, again=True)


def review(
    self: Scope,
    /,
    id: str,
    *,
    happened: bool | None = None,
    same: bool | None = None,
    result: object = None,
    by: str,
    note: str | None = None,
    call: str | None = None,
    effect: str | None = None,
    same_as: str | None = None,
    correct: bool = False,
) -> Op[Task]:
    """Answers one of a task's questions: the one whose id is `call`, or that `effect` names, or its only one.

    `happened` is for an effect in doubt or a stale value: keep `result` for the call, or make it again. `same` is for
    a replay that diverged: the new call is the stored one (or the one that `same_as` names), or the task is to go on.
    With `correct`, it replaces an earlier `happened`, until the task goes on.
    """
    given: dict[str, Any] = {"happened": happened, "same": same, "result": result, "by": by, "note": note}
    task, warning = yield from answer(self, id, call=call, effect=effect, same_as=same_as, correct=correct, **given)
    _warn(warning)
    return task


def review_many(
    self: Scope,
    /,
    *,
    happened: bool | None = None,
    same: bool | None = None,
    result: object = None,
    by: str,
    note: str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    effect: str | None = None,
    kind: str | None = None,
    at_most: int | None = None,
    confirm: Confirm | None = None,
    dry_run: bool = False,
) -> Op[BulkResult]:
    """Gives one answer to all the questions that match. The options are those of `retry_many`.

    Without `kind`, `happened` answers the doubts, and `same` the replays that diverged.
    """
    filters = {"session": session, "name": name, "effect": effect, "kind": kind}
    given: dict[str, Any] = {"happened": happened, "same": same, "result": result, "by": by, "note": note}
    done, warning = yield from answer_many(
        self, filters, tenant=tenant, at_most=at_most, confirm=confirm, dry_run=dry_run, **given
    )
    _warn(warning)
    return done


@allow(Role.APPROVER, "task")
def answer(
    self: Scope,
    /,
    id: str,
    *,
    by: str,
    call: str | None = None,
    effect: str | None = None,
    same_as: str | None = None,
    correct: bool = False,
    **given: Any,
) -> Op[tuple[Task, str | None]]:
    """As `review`, but gives the warning that the effect's call may still go through."""
    reply = _Reply(**given, by=by)
    question = yield from _find(id, call, effect, correct)
    if not self.may(Role.ADMIN) and (objection := reply.needs_another(question)):
        raise Forbidden(objection)
    warning = yield from reply.to_one(question, same_as, correct)
    return (yield from tasks.get(self, id)), warning


@allow(Role.APPROVER)
def answer_many(
    self: Scope,
    /,
    filters: Mapping[str, str | None],
    *,
    by: str,
    tenant: str | None = None,
    at_most: int | None = None,
    confirm: Confirm | None = None,
    dry_run: bool = False,
    **given: Any,
) -> Op[tuple[BulkResult, str | None]]:
    """As `review_many`, but gives the warning. `filters` are `session`, `name`, `effect` and `kind`."""
    equal = _filter(**filters, tenant=tenant)
    return _Reply(**given, by=by).to_many(equal, at_most, confirm, dry_run, own=self.may(Role.ADMIN))


def _filter(effect: str | None = None, kind: str | None = None, **names: str | None) -> dict[str, str]:
    equal = tasks.task_filter(**names)
    if effect is not None:
        equal["effect"] = checks.text(effect, "effect", limit=1000)
    if kind is not None:
        if kind not in _KINDS:
            raise InvalidInput(f"kind must be {listing(_KINDS, 'or')}.")
        equal["kind"] = kind
    return equal


def _find(id: str, call: str | None, effect: str | None, correct: bool) -> Op[ReviewQuestion]:
    id = records.task_id(id)
    equal = _filter(effect) | {"task_id": id}
    if call is not None:
        equal["id"] = call_id(call, "call")
    found = yield from ledger.answerable(equal, again=checks.flag(correct, "correct"))
    if len(found) > 1:
        names = ", ".join(f"{it.name}#{it.occurrence}" for it in found)
        ids = ", ".join(it.id for it in found)
        raise InvalidInput(f"Task {id} has several effects to review. Name one of: {names}. Their calls are {ids}.")
    if found:
        return found[0]
    state = yield from task_reads.state(id)
    if correct:
        raise Conflict(
            f"Task {id} has no such answer that can still be corrected. "
            "Only one about whether a call happened can be, and only until the task goes on."
        )
    if call is not None and (reviewer := (yield from ledger.reviewer(id, call))):
        raise Conflict(f"Call {call} was already reviewed by {reviewer}.")
    what = f"call {call}" if call else f"effect {effect!r}" if effect else "effect"
    raise Conflict(f"Task {id} is {state}, with no {what} to review.")


class _Reply:
    """An answer, to be given to one question or to many. Either way gives a warning, if a call may still go through."""

    def __init__(
        self,
        *,
        happened: bool | None = None,
        same: bool | None = None,
        result: object = None,
        by: str,
        note: str | None = None,
    ) -> None:
        if (happened is None) == (same is None):
            raise InvalidInput("Give either happened or same.")
        self.is_about_a_value = same is None
        if same is None:
            word = "happened" if checks.flag(happened, "happened") else "not_happened"
        else:
            word = "same" if checks.flag(same, "same") else "go_on"
        if word != "happened" and result is not None:
            raise InvalidInput("result is only for an effect that happened.")
        self.answer = ledger.Finding(word, packing.pack(result, "result"), checks.name(by, "by"), checks.note(note))
        self._is_instance = classes.is_record(type(result))

    def needs_another(self, question: ReviewQuestion) -> str | None:
        """Why the task's creator may not give this answer, where accounts are told apart."""
        if question.created_by != self.answer.by or (self.answer.word in _KEEPS and question.kind != "unstable"):
            return None
        what = "answer for its approval" if question.kind == "unstable" else "let its effect run again"
        return f"{self.answer.by!r} created this task, so someone else must {what}."

    def to_one(self, question: ReviewQuestion, same_as: str | None, correct: bool) -> Op[str | None]:
        if same_as is not None and self.answer.word != "same":
            raise InvalidInput("same_as is only for a call that is the same.")
        same_as = None if same_as is None else call_id(same_as, "same_as")
        self._check(question)
        worker = yield from ledger.answer(question.task_id, question.id, self.answer, same_as, corrects=correct)
        return self._warning([worker])

    def to_many(
        self, equal: dict[str, str], at_most: int | None, confirm: Confirm | None, dry_run: bool, own: bool
    ) -> Op[tuple[BulkResult, str | None]]:
        """Without `own`, it leaves the questions that need another person."""
        if not equal:
            raise InvalidInput("Give at least one of tenant, session, name, effect and kind.")
        kinds = ("doubt", "stale") if self.is_about_a_value else ("diverged", "unstable")
        if (kind := equal.get("kind", kinds[0])) not in kinds:
            raise InvalidInput(f"That answer is for a question whose kind is {listing(kinds, 'or')}.")
        chosen = yield from ledger.questions(equal | {"kind": kind})
        if not (yield from goes_ahead(len(chosen), at_most, confirm, dry_run, "questions")):
            return BulkResult(matched=len(chosen)), None
        refused: dict[str, str] = {}
        fitting = []  # the schemas that the result is known to fit, of which there are few
        for question in chosen:
            if not own and (objection := self.needs_another(question)):
                refused[question.id] = objection
            elif question.result_schema not in fitting:
                try:
                    self._check(question)
                    fitting.append(question.result_schema)
                except InvalidInput as error:
                    refused[question.id] = str(error)
        refused |= yield from ledger.answer_all([it for it in chosen if it.id not in refused], self.answer)
        left = [Refusal(task_id=it.task_id, reason=refused[it.id]) for it in chosen if it.id in refused]
        done = BulkResult(matched=len(chosen), changed=len(chosen) - len(left), refused=left)
        return done, self._warning(it.possible_caller for it in chosen if it.id not in refused)

    def _check(self, question: ReviewQuestion) -> None:
        if self.answer.word == "happened" and not self._is_instance:
            check_result(json.loads(self.answer.result.text), question.result_schema)

    def _warning(self, callers: Iterable[str | None]) -> str | None:
        workers = sorted({worker for worker in callers if worker})
        if not workers or self.answer.word != "not_happened":
            return None
        who = workers[0] if len(workers) == 1 else f"{workers[0]}, like {len(workers) - 1:,} more,"
        return f"Worker {who} is not known to be dead. If it is only frozen or cut off, its call may still go through."


def _warn(warning: str | None) -> None:
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=5)
