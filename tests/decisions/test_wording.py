"""A respelt question is never answered as if it had no head to begin with."""

from enum import Enum

import pytest

from runlane.decisions import Choice, Noul, Score
from runlane.decisions.local.wording import missing_head
from tests.decisions.support import OWNER, SAFE, URGENCY


def test_spacing_is_no_part_of_a_questions_wording():
    assert Noul(" Is this  refund\nsafe? ").version == SAFE.version != Noul("Is this refund safe").version
    assert Choice(OWNER.text, OWNER.options | {"app": "program  bugs "}).version == OWNER.version
    assert Score(URGENCY.text, ["next  week", "today", "now"]).version == URGENCY.version


def test_an_option_from_an_enum_is_its_value():
    teams = Enum("Team", {"BILLING": "billing", "APP": "app"}, type=str)
    question = Choice("Whose is it?", dict.fromkeys(teams))
    assert question.key_of("billing") == question.key_of(teams.BILLING) == "billing"
    assert [f"{name}" for name in question.options] == ["billing", "app"]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (Noul("Is this refund safe ?"), "differs in its text, and asks 'Is this refund safe?'"),
        (Choice("Whose is it?", OWNER.options), "differs in its text"),
        (Choice(OWNER.text, {"a": None, "b": None}), "differs in its options"),
        (Choice(OWNER.text, dict(reversed(OWNER.options.items()))), "differs in its options"),
        (URGENCY, "no head for this score"),
    ],
)
def test_a_question_that_lacks_its_head_is_told_the_cause(asked, cause):
    found = missing_head(asked, [Noul("Is it raining?"), SAFE, OWNER])
    assert (found.reason, cause in found.why) == ("misconfigured", True)


def test_a_choice_unlike_any_head_needs_none():
    assert missing_head(Choice("Which language?", {"en": None, "app": None}), [SAFE, OWNER]) is None
