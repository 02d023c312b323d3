"""What routing asks a decision model. A change of wording voids every calibration and head made for it."""

from collections.abc import Mapping

from runlane.decisions.questions import Choice, Score
from runlane.routing.specs import ModelSpec, RouteSpec

SIMPLE, COMPLEX = 0, 1
CATEGORY, DIFFICULTY, RATING, PICK = "category", "difficulty", "rating", "model"

_LEVELS = (
    "simple: a routine request with a few direct steps, which a small model handles well",
    "complex: it takes many dependent steps, careful reasoning or broad knowledge, or is easy to get wrong",
)
_RUBRIC = "The assistant understood the request, and its work was correct and complete."
_GRADES = ("not met: the work was wrong, stuck or had to be redone", "partly met", "met")


def difficulty_name(category: str | None) -> str:
    return DIFFICULTY if category is None else f"{DIFFICULTY}.{category}"[:256]


def difficulty(route: RouteSpec, category: str | None = None) -> Score:
    branch = (route.branches or {}).get(category or "")
    levels = (branch and branch.levels) or route.levels
    text = "How hard is it to answer `message` well?" + (f" Take it to be: {branch.description}" if branch else "")
    return Score(text, (levels.simple, levels.complex) if levels else _LEVELS)


def category(route: RouteSpec) -> Choice:
    options = {name: branch.description for name, branch in (route.branches or {}).items()}
    return Choice("What kind of task is `message`?", options)


def rating(route: RouteSpec, category: str | None) -> Score:
    branch = (route.branches or {}).get(category or "")
    rubric = (branch and branch.rubric) or route.rubric or _RUBRIC
    return Score(f"How well did the work in `previous_stage` meet this standard? {rubric}", _GRADES)


def pick(models: Mapping[str, ModelSpec]) -> Choice:
    options = {id: model.description or model.name for id, model in models.items()}
    return Choice("Which model suits the work in `message` best?", options)
