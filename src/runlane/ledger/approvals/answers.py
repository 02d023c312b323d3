"""A person's answer to an approval."""

from runlane.ledger.ops import Op, call


def answer(approval_id: str, *, approves: bool, by: str, note: str | None) -> Op[None]:
    yield from call("answer_approval", wanted=approval_id, person=by, approves=approves, remark=note)
