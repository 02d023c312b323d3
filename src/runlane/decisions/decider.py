"""The way into the pipeline: it reads a point's policy, runs the guards and picks the mode."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self
from uuid import uuid4

from runlane.decisions.calls import Caller
from runlane.decisions.decision import Ask, Decision, Guard, Scope
from runlane.decisions.evaluation import Evaluation, hand_over
from runlane.decisions.judge import Criterion, Judgement, fold
from runlane.decisions.models import RISKS, Fallback, Mode, Risk, Source, Status
from runlane.decisions.policies import Policy
from runlane.decisions.questions import MAX_QUESTIONS, Noul, Question
from runlane.decisions.ruling import like_baseline
from runlane.decisions.shadow import ShadowLimits, ShadowQueue
from runlane.decisions.state import Snapshot
from runlane.decisions.stores import PolicySource, Sink
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput

_NO_SCOPE = Scope()
_DEFAULT_LIMITS = ShadowLimits()


class Decider:
    """Answers questions at declared points. It belongs to one event loop, and starts nothing until a point is on."""

    def __init__(
        self,
        policies: PolicySource,
        sink: Sink,
        *,
        shadow: ShadowLimits = _DEFAULT_LIMITS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._policies = policies
        self._sink = sink
        self._caller = Caller(clock)
        self._shadow = ShadowQueue(shadow)

    def is_on(self, point: str) -> bool:
        """Lets a seam skip building its state."""
        policy = self._policies.policy(point)
        return policy is not None and policy.mode is not Mode.OFF

    def sheds(self, point: str, scope: Scope) -> bool:
        """Counts one question as dropped, if it is for a shadow queue that is full. Its state need not be built."""
        policy = self._policies.policy(point)
        if policy is None or self._shadow.has_room() or _mode(policy, scope) is not Mode.SHADOW:
            return False
        hand_over(self._sink.dropped, point, policy.version, scope.tenant, 1)
        return True

    async def decide(
        self,
        point: str,
        question: Question,
        state: object,
        *,
        baseline: Any,
        risk: Risk | None = None,
        guard: Guard | None = None,
        scope: Scope = _NO_SCOPE,
    ) -> Decision:
        _check(point, question, risk)
        if guard is None and not self.is_on(point):
            return Decision(baseline)
        if guard is None and self.sheds(point, scope):
            return Decision(baseline, mode=Mode.SHADOW)
        asks = {point: Ask(question, baseline, guard)}
        return (await self.decide_many(point, asks, state, risk=risk, scope=scope))[point]

    async def decide_many(
        self,
        point: str,
        asks: Mapping[str, Ask],
        state: object,
        *,
        risk: Risk | None = None,
        scope: Scope = _NO_SCOPE,
        on_unsure: Fallback | None = None,
    ) -> dict[str, Decision]:
        """Several questions on one state, in one request. `on_unsure` is for a caller with a rule of its own."""
        if not isinstance(asks, Mapping) or not 1 <= len(asks) <= MAX_QUESTIONS:
            raise InvalidInput(f"A request takes 1 to {MAX_QUESTIONS} questions, each under a name.")
        for name, ask in asks.items():
            checks.name(name, "A question's name")
            if not isinstance(ask, Ask):
                raise InvalidInput(f"The question {name!r} must be an Ask(question, baseline).")
            _check(point, ask.question, risk)
            if ask.guard is not None and not callable(ask.guard):
                raise InvalidInput("guard must be a function of the state.")

        policy = self._policies.policy(point)
        mode = Mode.OFF if policy is None else _mode(policy, scope)
        guarded = {name: made for name, ask in asks.items() if (made := _guard(ask, state, mode)) is not None}
        if policy is not None and mode is not Mode.OFF:
            if mode is Mode.SHADOW and not self._shadow.has_room():
                hand_over(self._sink.dropped, point, policy.version, scope.tenant, len(asks))
            else:
                own = {name: replace(made) for name, made in guarded.items()}
                evaluation = Evaluation(
                    self._caller, self._sink, policy, mode, dict(asks), own, Snapshot(state, policy), scope, risk,
                    on_unsure and Fallback(on_unsure),
                )  # fmt: skip
                if mode is Mode.ENFORCE:
                    return await evaluation.run()
                self._shadow.put(evaluation)
        return {name: Decision(ask.baseline, mode=mode) for name, ask in asks.items()} | guarded

    async def judge(
        self,
        point: str,
        criteria: Mapping[str, Criterion | Noul],
        state: object,
        *,
        baseline: bool,
        risk: Risk | None = None,
        scope: Scope = _NO_SCOPE,
    ) -> Judgement:
        """`baseline`, and the point's safe answer and override, all say whether the state passes."""
        checks.flag(baseline, "baseline")
        if not isinstance(criteria, Mapping):
            raise InvalidInput("criteria must map names to Nouls.")
        required = {name: it if isinstance(it, Criterion) else Criterion(it) for name, it in criteria.items()}
        asks = {name: criterion.ask(baseline) for name, criterion in required.items()}
        return fold(required, await self.decide_many(point, asks, state, risk=risk, scope=scope))

    async def warm(self, point: str) -> None:
        """Opens the point's provider ahead of its first question. A failure is left for that question to record."""
        if (policy := self._policies.policy(point)) and policy.mode is not Mode.OFF:
            with contextlib.suppress(Exception):
                await self._caller.open(policy)

    async def drain(self, timeout: float | None = None) -> None:
        """Waits for the shadow evaluations that are queued."""
        await self._shadow.drain(timeout)

    async def aclose(self, grace: float = 2.0) -> None:
        """After `grace` seconds, shadow calls in flight are recorded as cancelled and those queued as dropped."""
        try:
            await self._shadow.drain(grace)
        finally:
            await self._shadow.stop()
            await self._caller.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _check(point: object, question: object, risk: object) -> None:
    """A caller's mistake is refused in every mode, so that switching a point on brings none to light."""
    checks.name(point, "point")
    if not isinstance(question, Question):
        raise InvalidInput(f"question must be a Noul, Choice or Score, not {type(question).__name__}.")
    if risk is not None and risk not in RISKS:
        raise InvalidInput(f"risk must be low, medium or high, not {risk!r:.80}.")


def _mode(policy: Policy, scope: Scope) -> Mode:
    """Sessions outside the rollout stay in shadow. Raising the percentage only ever adds sessions."""
    if policy.mode is not Mode.ENFORCE or policy.rollout >= 100:
        return policy.mode
    unit = scope.session or scope.task_id or str(uuid4())
    digest = hashlib.sha256(f"{policy.name}\0{scope.tenant}\0{unit}".encode()).digest()
    return Mode.ENFORCE if int.from_bytes(digest[:6]) / 2**48 * 100 < policy.rollout else Mode.SHADOW


def _guard(ask: Ask, state: object, mode: Mode) -> Decision | None:
    if ask.guard is None or (given := ask.guard(state)) is None:
        return None
    if (answer := ask.question.answer(given)) is None:
        raise InvalidInput(f"A guard must give None or one of {', '.join(ask.question.keys)}, not {given!r:.80}.")
    return Decision(like_baseline(ask, answer), Status.DECIDED, Source.GUARD, mode)
