"""A task's history as bars on one time axis, on which long waits are drawn short so that the work stays visible."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import NamedTuple

from runlane.console.details import brief
from runlane.console.wording import amount
from runlane.platform import task_view, words
from runlane.platform.words import tone
from runlane.schemas.records import Approval, Run, StepRecord, Task, Timeline
from runlane.schemas.waits import WAITS

_NARROWEST = 0.6


class Bar(NamedTuple):
    kind: str
    """Empty for an attempt, and for the time between two."""
    name: str
    start: datetime
    end: datetime
    tone: str
    status: str = ""
    idle: bool = False
    voided: bool = False
    told: str = ""
    text: str | None = None
    address: str | None = None


class Part(NamedTuple):
    """What a feature adds."""

    bars: Sequence[Bar]
    covers: Callable[[StepRecord], bool]
    """Whether these tell of that step more fully, so that it needs no bar."""


class Scale:
    """Places moments from 0 to 100. A stretch in which no attempt ran takes at most a third of what attempts take."""

    def __init__(self, bars: Sequence[Bar]) -> None:
        self.start, self.end = min(bar.start for bar in bars), max(bar.end for bar in bars)
        work = [(bar.start, bar.end) for bar in bars if not bar.kind and not bar.idle]
        self._edges = sorted({self.start, self.end, *(moment for span in work for moment in span)})
        longest = max(sum((end - start for start, end in work), timedelta()) / 3, timedelta(milliseconds=1))
        began = {start for start, _ in work}
        real = {start: end - start for start, end in pairwise(self._edges)}
        drawn = [length if start in began or not work else min(length, longest) for start, length in real.items()]
        total = sum(drawn, timedelta()) or timedelta(seconds=1)
        self._places = [100 * (length / total) for length in accumulate(drawn, initial=timedelta())]
        stretches = zip(pairwise(self._places), drawn, real.values(), strict=True)
        self.folds = [round((left + right) / 2, 2) for (left, right), shown, length in stretches if shown * 2 < length]

    def place(self, bar: Bar) -> tuple[float, float]:
        """Its left edge and its width."""
        left = min(self._at(bar.start), 100 - _NARROWEST)
        return round(left, 2), round(max(self._at(bar.end) - left, _NARROWEST), 2)

    def _at(self, moment: datetime) -> float:
        if (index := bisect_right(self._edges, moment)) == len(self._edges):
            return self._places[-1]
        (start, end), (left, right) = self._edges[index - 1 : index + 1], self._places[index - 1 : index + 1]
        return left + (right - left) * ((moment - start) / (end - start))


def bars(task: Task, timeline: Timeline, parts: Sequence[Part], children: Sequence[Task], now: datetime) -> list[Bar]:
    until = task.ended_at or now
    inner = defaultdict[int, list[Bar]](list)
    recorded = _recorded(timeline, parts, {child.id: child for child in children}, until, now)
    starts = [run.started_at for run in timeline.runs]
    for bar in sorted(recorded, key=lambda it: it.start):
        inner[max(bisect_right(starts, bar.start) - 1, 0)].append(bar)
    found = [_gap("Waiting to start", task.created_at, starts[0] if starts else until), *(() if starts else inner[0])]
    for index, (run, following) in enumerate(zip(timeline.runs, [*starts[1:], until], strict=False)):
        found += [_attempt(run, now), *inner[index]]
        is_over = index == len(starts) - 1 and task.ended_at
        if run.ended_at and run.outcome != "suspended" and not is_over:
            found.append(_gap("Between attempts", run.ended_at, following))
    return [bar._replace(end=max(bar.start, bar.end)) for bar in found]


def attempt_ends(timeline: Timeline, now: datetime) -> dict[int, datetime]:
    return {run.attempt: run.ended_at or now for run in timeline.runs}


def _gap(name: str, start: datetime, end: datetime) -> Bar:
    return Bar("", name, start, end, "idle", idle=True)


def _attempt(run: Run, now: datetime) -> Bar:
    status = run.outcome or "running"
    shade = "busy" if status == "suspended" else tone(status)
    told, text = f"On worker {run.worker}.", run.traceback or run.error
    if run.cut:
        told += f" A branch was cut while busy outside a step, at {run.cut}."
    return Bar("", f"Attempt {run.attempt}", run.started_at, run.ended_at or now, shade, status, told=told, text=text)


def _recorded(
    timeline: Timeline, parts: Sequence[Part], children: Mapping[str, Task], until: datetime, now: datetime
) -> Iterator[Bar]:
    ends = attempt_ends(timeline, now)
    for step in timeline.steps:
        if step.kind == "approval" or any(part.covers(step) for part in parts):
            continue  # those have fuller records of their own
        if step.kind == "spawn" and (child := children.get(step.value)):
            yield _child(child, step, now)
        elif step.kind == "spend" and step.status == "done":
            yield _step(step, now)._replace(name=_charge(step))
        else:
            is_open = step.kind in WAITS and step.status == "waiting"
            yield _step(step, until if is_open else ends.get(step.attempt, until))
    yield from (_approval(approval, until) for approval in timeline.approvals)
    yield from (bar for part in parts for bar in part.bars)
    for it in timeline.signals:
        told, text = words.fate_of(it), brief(it.value, 2000)
        yield Bar("signal", it.name, it.sent_at, it.sent_at, tone(it.status), it.status, told=told, text=text)
    for review in timeline.reviews:
        told = f"{review.by} found that {f'call {review.call}' if review.call else 'it'} {words.finding_of(review)}."
        yield Bar(
            "review", review.effect, review.reviewed_at, review.reviewed_at, "person", told=told, text=review.note
        )


def _step(step: StepRecord, open_until: datetime) -> Bar:
    waits = step.kind in WAITS
    status = "set aside" if step.excused else "" if step.status == "done" else words.status_of(step)
    return Bar(
        *words.title_of(step),
        step.started_at,
        step.ended_at or open_until,
        "idle" if waits else tone(step.status),
        status or ("arguments changed" if step.changed else ""),
        idle=waits,
        voided=step.voided or step.excused,
        told=f"Call {step.id}. {words.remarks_on(step)}",
        text=step.traceback or step.error or (None if step.value is None else brief(step.value, 2000)),
        address=f"/tasks/{step.value}" if step.kind == "spawn" and step.value else None,
    )


def _charge(step: StepRecord) -> str:
    spent = {measure: Decimal(str(step.value.get(measure) or 0)) for measure in task_view.MEASURES}
    return ", ".join(f"{measure.replace('_', ' ')} {amount(used)}" for measure, used in spent.items() if used)


def _child(child: Task, step: StepRecord, now: datetime) -> Bar:
    span = step.started_at, child.ended_at or now
    status = "" if child.state == "succeeded" else child.state
    return Bar("child", child.name, *span, tone(child.state), status, text=child.error, address=f"/tasks/{child.id}")


def _approval(it: Approval, until: datetime) -> Bar:
    told = " ".join(f"{'Approved' if given.approved else 'Rejected'} by {given.by}." for given in it.answers)
    span = it.requested_at, it.decided_at or min(until, it.expires_at or until)
    return Bar("approval", it.name, *span, "person", it.status, idle=True, told=told, address=f"/approvals/{it.id}")
