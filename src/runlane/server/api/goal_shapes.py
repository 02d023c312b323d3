"""The goal routes' bodies and answers. Revisions and generations are strings, which no JSON parser rounds."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from runlane.goals import models as goals
from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import Count, Duration, Name, Quantity
from runlane.schemas.spec import SUBJECT, Spec
from runlane.server.api.shapes import BudgetBody, InTenant, When


def _counter(value: object) -> int:
    if isinstance(value, (str, int)) and (text := str(value)).isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    raise InvalidInput(f'{SUBJECT} must be a whole number as a string, such as "0", not {value!r:.80}.')


def _counters_as_text(accepted: dict[str, Any]) -> dict[str, Any]:
    def written(key: str, value: object) -> object:
        if isinstance(value, dict):
            return _counters_as_text(value)
        return str(value) if key in ("revision", "generation") else value

    return {key: written(key, value) for key, value in accepted.items()}


Counter = Annotated[int, PlainSerializer(str, return_type=str)]
Expected = Annotated[int, BeforeValidator(_counter, json_schema_input_type=Annotated[str, Field(pattern="^[0-9]+$")])]


class Goal(goals.Goal):
    revision: Counter
    task_id: str | None


class Criterion(goals.Criterion):
    revision: Counter | None


class Requirement(goals.Requirement):
    revision: Counter
    generation: Counter


class Version(goals.Version):
    generation: Counter


class PublishedVersion(Version):
    text: str


class Event(goals.Event):
    revision: Counter


class Snapshot(goals.Snapshot):
    """All that the gate reads, as of one moment."""

    goal: Goal
    criteria: dict[str, Criterion]  # type: ignore[assignment]
    requirements: dict[str, Requirement]  # type: ignore[assignment]
    versions: list[Version]  # type: ignore[assignment]
    accepted: Annotated[dict[str, Any], PlainSerializer(_counters_as_text)] | None


class Acceptance(BaseModel):
    goal_id: str
    status: goals.Status
    revision: Counter
    requirements: list[Requirement]


class Terms(Spec):
    criteria: dict[str, str] | None = None
    evaluator: Name | None = None
    max_turns: Count | None = None
    max_calls: Count | None = None
    cooldown: Duration = timedelta(0)


class GoalBody(Terms, InTenant):
    """One of `task` and `plan`."""

    title: str
    task: Name | None = None
    plan: dict[str, Any] | None = None
    args: dict[str, Any] | None = None
    requirements: dict[str, dict[str, Any]] | None = None
    budget: BudgetBody | None = None
    deadline: When | None = None
    planner: Name | None = None
    reasoner: Name | None = None
    max_adaptations: Quantity | None = None


class EditBody(Terms):
    title: str | None = None
    expected_revision: Expected | None = None


class RequirementBody(Spec):
    slot: Name
    fields: list[str]
    expected_revision: Expected = Field(description='"0" for a new requirement.')


class VersionBody(Spec):
    text: str = Field(description="One JSON object, as text. The digest is of these very characters.")
    expected_generation: Expected = Field(description='"0" for an empty slot.')
