import pytest

from runlane import Conflict, InvalidInput


def test_an_answer_cannot_land_on_a_later_call_of_the_same_name(either, shop):
    first = shop.in_doubt()
    either.review(first.task_id, call=first.id, happened=False, by="ops")
    shop.is_down = True
    shop.drain()
    [second] = either.questions()
    assert (second.name, second.occurrence, second.key) == (first.name, first.occurrence, first.key)

    with pytest.raises(Conflict, match="already reviewed by ops"):
        either.review(first.task_id, call=first.id, happened=True, result={"id": "tx-1"}, by="late")
    assert either.questions() == [second]


def test_it_happened_needs_a_result_that_fits_and_is_corrected_until_the_task_goes_on(either, shop):
    asked = shop.in_doubt()
    assert (asked.arguments["invoice"], asked.answers) == ("inv-A", ["happened", "not_happened"])
    assert asked.function.endswith("pay") and "hunter2" not in asked.model_dump_json()

    def answer(result, **options):
        return either.review(asked.task_id, call=asked.id, happened=True, result=result, by="ops", **options)

    for result, complaint in ((None, "Give the result too"), ({"id": 7}, "result.id does not fit")):
        with pytest.raises(InvalidInput, match=complaint):
            answer(result)
    assert answer({"id": "typo"}).state == "queued"
    with pytest.raises(InvalidInput, match="does not fit"):
        answer("tx-1", correct=True)
    answer({"id": "tx-1"}, correct=True)

    either.signal(asked.task_id, "go")
    assert (shop.result(asked.task_id), shop.paid) == (["tx-1"], [])
    with pytest.raises(Conflict, match="until the task goes on"):
        answer({"id": "tx-2"}, correct=True)
