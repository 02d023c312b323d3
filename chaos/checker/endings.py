"""The rules for tasks that end badly: cancels, the undos of sagas, and the session that a clean-up holds."""

from collections.abc import Iterator

from chaos.checker.history import Event, History, grouped


def is_undo(event: Event) -> bool:
    return event["call"].startswith("undo ")


def cancels_hold(history: History) -> Iterator[str]:
    acknowledged = grouped(history["cancelled"], "task")
    for task, (seen, *_) in history.finals.items():
        if seen["state"] != "cancelled":
            if task in acknowledged:
                yield f"Task {task} is {seen['state']}, though its cancel was acknowledged."
        elif not any(it["line"] < seen["line"] for it in history.cancels.get(task, [])):
            yield f"Task {task} is cancelled, and nobody had asked for that."
    for task, (cancel, *_) in acknowledged.items():
        # The attempt that was running may be one that has yet to log its start, so the client logs its number.
        for call in history.payments.get(task, []):
            if call["attempt"] > cancel["attempt"] and not is_undo(call):
                yield f"Task {task} paid for {call['call']!r} in an attempt that began after its cancel."


def what_happened_is_undone_in_reverse(history: History) -> Iterator[str]:
    released = grouped(history["stored"], "task", "step")
    for task in sorted(history.sagas & history.finals.keys()):
        state, calls = history.finals[task][0]["state"], history.payments.get(task, [])
        done = [(call["call"], call["attempt"]) for call in calls if not is_undo(call)]
        owed = [] if state == "succeeded" else [(f"undo {call}", receipt) for call, receipt in reversed(done)]
        made = [(call["call"], call.get("receipt", call["attempt"])) for call in calls]
        if made != done + owed:
            yield f"Task {task} is {state}, so its calls and receipts should be {done + owed}, and are {made}."
        if done and (task, "release") not in released:
            yield f"Task {task} is {state}, and never ran its `finally` block."


def cleanup_keeps_its_session(history: History) -> Iterator[str]:
    """A task that is cancelled with an effect in doubt leaves its line, and joins it again after the review."""
    firsts = (starts[0] for starts in history.starts.values() if starts[0]["session"] is not None)
    lines, computed = grouped(firsts, "session"), grouped(history["computed"], "task", "attempt")
    stored = grouped(history["stored"], "task")
    for task in sorted(history.sagas):
        first, *_ = history.starts[task]
        work = [call["line"] for call in history.payments.get(task, []) if is_undo(call)]
        work += [it["line"] for kept in stored.get(task, [])[:1] for it in computed.get((task, kept["by"]), [])]
        for other in lines.get(first["session"], []):
            if other is first or not work:
                continue
            if _left_its_line(history, task):
                end = history.winners.get(other["task"], other)
                intrudes = any(other["line"] < line < end["line"] for line in work)
            else:
                intrudes = first["line"] < other["line"] < max(work)
            if intrudes:
                yield f"In session {first['session']!r}, task {other['task']} ran while task {task} had to clean up."


def _left_its_line(history: History, task: str) -> bool:
    doubts = [it["line"] for it in history.inquiries.get(task, []) if not is_undo(it)]
    return any(cancel["line"] < line for cancel in history.cancels.get(task, []) for line in doubts)
