from runlane.console import details
from runlane.console.pages import inbox
from tests.scheduler.support import catch_up, hourly
from tests.support.lane import approval, approval_id


def ask(client, lane, *request, created_by="shop", session=None, **rules):
    task = client.enqueue("job", {"order_id": 7}, session=session, created_by=created_by)
    (claim,) = lane.claim()
    lane.store(claim, "load order")
    lane.suspend(claim, wait := approval(*request, **rules))
    return task.id, approval_id(wait)


def test_a_request_says_who_asked_why_and_what_waits_and_records_the_account(as_, client, lane):
    task, asked = ask(client, lane, "refund", {"amount": 40}, session="acme", quorum=2)
    client.enqueue("job", session="acme"), client.enqueue("job", session="acme")
    first, second = as_("approver", name="approver-1"), as_("approver", name="approver-2")

    page = first.open("/inbox")
    for words in ("amount 40", "Asked by job, for shop", "after load order", "2 tasks wait in acme", "has 0"):
        assert words in page.text
    page = first.press(page, "Approve", note="Seen the photos.", by="someone-else")
    assert "It needs 1 more approval" in page.text and not page.offers("Approve")
    assert "It needs 1 more" not in first.open("/inbox").text

    page = second.open(f"/approvals/{asked}")
    assert "Approved by approver-1" in page.text and "Seen the photos." in page.text
    assert not second.press(page, "Approve").offers("Reject")
    assert [answer.by for answer in client.approval(asked).answers] == ["approver-1", "approver-2"]
    assert client.get(task).state == "queued"


def test_an_answer_that_comes_too_late_says_so_and_keeps_its_note(as_, client, lane):
    _, asked = ask(client, lane)
    approver = as_("approver")
    page = approver.open("/inbox")
    assert "Nothing to answer" in approver.press(page, "Reject").text
    late = approver.press(page, "Approve", note="A long thought.", status=409)
    assert "already rejected by approver" in late.text and "A long thought." in late.text
    assert client.approval(asked).status == "rejected"


def test_only_those_who_may_approve_are_offered_to(as_, client, lane):
    ask(client, lane, created_by="creator", approvers=["creator", "other"])
    pages = [as_("admin", name=name).open("/inbox") for name in ("creator", "other", "third")]
    assert [(it.offers("Approve"), it.offers("Reject")) for it in pages] == [
        (False, True),
        (True, True),
        (False, False),
    ]


def test_details_are_shown_exactly():
    stored = '{"a": 40.10, "b": "40", "c": "pay \\u202eto", "d": [12345678901234567890.5], "e": "Acme Ltd", "f": " x"}'
    assert [field.text for field in details.exact_fields(stored)] == [
        *("40.10", '"40"', '"pay \\u202eto"', "[12345678901234567890.5]", "Acme Ltd", '" x"')
    ]


def test_long_details_are_answered_only_where_they_are_shown_whole(as_, client, lane):
    ask(client, lane, "refund", {"text": "x" * 20_000 + "the end"})
    approver = as_("approver")
    listed = approver.open("/inbox")
    assert not listed.offers("Approve")
    whole = approver.open(listed.link("Read them in full"))
    assert "the end" in whole.text and whole.offers("Approve")


def test_a_long_inbox_comes_in_pages_oldest_first(as_, client, lane, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE", 2)
    asked = [ask(client, lane)[1] for _ in range(3)]
    viewer = as_("viewer")
    first = viewer.open("/inbox")
    assert first.ids("approvals") + viewer.open(first.link("More approvals")).ids("approvals") == asked


def test_an_effect_is_reviewed(as_, client, lane):
    task = client.enqueue("job")
    (claim,) = lane.claim()
    lane.intend(claim, "pay\nnow"), lane.intend(claim, "mail")
    lane.settle(claim, "failed", error="It timed out.")
    approver = as_("approver")
    page = approver.open("/inbox")
    assert "It timed out." in page.text and "not known to be dead" in page.text
    assert "not JSON" in approver.press(page, "It happened", result="paid", status=422).text

    page = approver.press(page, "It happened", result='{"id": 81}')
    assert "Nothing to answer" in approver.press(page, "No, run it again").text
    timeline = client.timeline(task.id)
    assert [(it.effect, it.happened, it.by) for it in timeline.reviews] == [
        *(("pay\nnow", True, "approver"), ("mail", False, "approver"))
    ]
    assert timeline.steps[0].value == {"id": 81}


def test_a_prompted_slot_runs_once_approved(as_, client, lane):
    hourly(client, 1, misfire="prompt")
    catch_up(lane)
    approver = as_("approver")
    page = approver.open("/inbox")
    assert "A schedule missed this slot" in page.text
    approver.press(page, "Approve")
    assert [task.schedule_id for task in client.tasks()] == ["report"]
