"""The rules for approvals, signals, children and goals."""

from collections.abc import Iterator

from chaos.checker.history import History, grouped


def verdicts_are_the_answers_given(history: History) -> Iterator[str]:
    answers = grouped(history["answering"], "task")
    for task, given in answers.items():
        if len(asked := {answer["approval"] for answer in given}) > 1:
            yield f"Task {task} asked for its one approval {len(asked)} times."
    for verdict in history["verdict"]:
        given = answers.get(verdict["task"], [])
        if not any(it["line"] < verdict["line"] and it["approved"] == verdict["approved"] for it in given):
            yield f"Task {verdict['task']} went on with a verdict that nobody had given."


def signals_are_read_once_and_in_order(history: History) -> Iterator[str]:
    """A task's signals carry the numbers from 0, and each is sent only once the one before it is acknowledged."""
    sent, heard = grouped(history["signalling"], "task", "value"), grouped(history["heard"], "task")
    for each in history["heard"]:
        task, number, value = each["task"], each["number"], each["value"]
        if value != number:
            yield f"Wait {number} of task {task} was given signal {value}."
        elif not any(it["line"] < each["line"] for it in sent.get((task, value), [])):
            yield f"Task {task} read signal {value} before it was sent."
    for task, (listening, *_) in grouped(history["listening"], "task").items():
        unread = set(range(listening["signals"])) - {each["value"] for each in heard.get(task, [])}
        if unread and task in history.finals:
            yield f"Task {task} ended without reading signals {sorted(unread)}."


def joins_give_the_childrens_results(history: History) -> Iterator[str]:
    for join in history["joined"]:
        for child, result in join["results"].items():
            end = history.winners.get(child)
            if not end or end["line"] > join["line"] or result != {"attempt": end["attempt"], "value": end["value"]}:
                yield f"Task {join['task']} joined a result that its child {child} had not ended with."


def goals_take_each_turn_once(history: History) -> Iterator[str]:
    """Each turn publishes one version, and the evaluator passes the last of the turns that the client planned."""
    turns, seen = grouped(history["turn"], "goal"), grouped(history["goal seen"], "goal")
    owed = turns.keys() | {goal["goal"] for goal in history["goal acknowledged"]}
    for sent in (sent for sent in history["goal sent"] if sent["goal"] in owed):
        goal, count = sent["goal"], sent["turns"]
        taken = list({turn["task"]: (turn["number"], turn["role"]) for turn in turns.get(goal, [])}.values())
        if taken != [(number, role) for number in range(1, count + 1) for role in ("work", "evaluation")]:
            yield f"Goal {goal!r} needed {count} turns, each with its evaluation, and had {taken}."
        found = [(each["status"], each["turns"], each["versions"]) for each in seen.get(goal, [])]
        if found != [("completed", count, count)]:
            yield f"Goal {goal!r} should be completed with {count} turns and versions, and is {found or 'gone'}."
