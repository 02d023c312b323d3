"""The three kinds of question, and their form on the /v1/systemone wire.

Every question has `keys`, under which its probabilities are given, and each key stands for one value: a bool for a
Noul, an option's name for a Choice, a level's number for a Score.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

from runlane.decisions.models import QuestionType, Value
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput
from runlane.schemas.values import to_json

MAX_TEXT = 16_384
MAX_OPTIONS = 255
MAX_LEVELS = 32
MAX_QUESTIONS = 64


@dataclass(frozen=True)
class Question:
    type: ClassVar[QuestionType]

    text: str
    _: KW_ONLY
    screens_secrets: bool = False  # the inputs of such a question are never kept

    def __post_init__(self) -> None:
        checks.sentence(self.text, "The question's text", limit=MAX_TEXT)

    def _meanings(self) -> dict[Value, str]:
        """Each answer, with what it means in words."""
        raise NotImplementedError

    def _criteria(self) -> object:
        raise NotImplementedError

    @cached_property
    def answers(self) -> dict[str, Value]:
        """The value that each key stands for."""
        return {as_text(value): value for value in self._meanings()}

    @property
    def descriptions(self) -> list[str]:
        return list(self._meanings().values())

    def wire(self) -> dict[str, Any]:
        criteria = self._criteria()
        return {"type": self.type, "instructions": self.text} | ({"criteria": criteria} if criteria else {})

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.answers)

    @cached_property
    def version(self) -> str:
        """Changes with any change of wording but its spacing, which voids a calibration or a trained head."""
        return hashlib.sha256(to_json(_evenly_spaced(self.wire())).encode()).hexdigest()[:16]

    def key_of(self, value: object) -> str | None:
        """The key of `value`, if it answers this question. True is no level, and 1 is not true."""
        for key, answer in self.answers.items():
            is_alike = isinstance(value, type(answer)) and isinstance(value, bool) == isinstance(answer, bool)
            if is_alike and value == answer:
                return key
        return None

    def answer(self, value: object) -> Value | None:
        key = self.key_of(value)
        return None if key is None else self.answers[key]


@dataclass(frozen=True)
class Noul(Question):
    """Is it true? The name is /v1/systemone's. `yes` and `no` may say what each answer means."""

    type: ClassVar[QuestionType] = "noul"

    _: KW_ONLY
    yes: str | None = None
    no: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for field, meaning in (("yes", self.yes), ("no", self.no)):
            if meaning is not None:
                checks.sentence(meaning, field, limit=MAX_TEXT)

    def _meanings(self) -> dict[Value, str]:
        return {True: f"yes: {self.yes}" if self.yes else "yes", False: f"no: {self.no}" if self.no else "no"}

    def _criteria(self) -> object:
        return {key: meaning for key, meaning in (("true", self.yes), ("false", self.no)) if meaning}


@dataclass(frozen=True)
class Choice(Question):
    """Which one? `options` maps each name to its description, or to None when the name says it all."""

    type: ClassVar[QuestionType] = "choice"

    options: Mapping[str, str | None]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.options, Mapping) or not 2 <= len(self.options) <= MAX_OPTIONS:
            raise InvalidInput(f"A Choice's options must map 2 to {MAX_OPTIONS} names to their descriptions.")
        options = {checks.name(name, "An option's name"): description for name, description in self.options.items()}
        for name, description in options.items():
            if description is not None:
                checks.text(description, f"The description of {name!r}", limit=MAX_TEXT)
        object.__setattr__(self, "options", options)

    def _meanings(self) -> dict[Value, str]:
        return {name: description or name for name, description in self.options.items()}

    def _criteria(self) -> object:
        return dict(self.options)


@dataclass(frozen=True)
class Score(Question):
    """How much? `levels` run from the lowest, which is level 0."""

    type: ClassVar[QuestionType] = "score"

    levels: Sequence[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.levels, (list, tuple)) or not 2 <= len(self.levels) <= MAX_LEVELS:
            raise InvalidInput(f"A Score's levels must be a list of 2 to {MAX_LEVELS} descriptions.")
        for level in self.levels:
            checks.sentence(level, "A level", limit=MAX_TEXT)
        if len(set(self.levels)) < len(self.levels):
            raise InvalidInput("A Score's levels must differ from each other.")
        object.__setattr__(self, "levels", tuple(self.levels))

    def _meanings(self) -> dict[Value, str]:
        return dict(enumerate(self.levels))

    def _criteria(self) -> object:
        return list(self.levels)

    def key_of(self, value: object) -> str | None:
        if isinstance(value, str) and value in self.levels:
            return str(self.levels.index(value))
        return super().key_of(value)


def _evenly_spaced(wire: Any) -> Any:
    if isinstance(wire, dict):
        return {name: _evenly_spaced(member) for name, member in wire.items()}
    if isinstance(wire, list):
        return list(map(_evenly_spaced, wire))
    return " ".join(wire.split()) if isinstance(wire, str) else wire


def as_text(content: Any) -> str:
    return content if isinstance(content, str) else to_json(content)


def from_wire(given: Any) -> Question:
    """On the wire, any wording may also be an object or an array."""

    def words(content: Any) -> str | None:
        return None if content is None else as_text(content)

    if not isinstance(given, dict) or given.get("instructions") is None:
        raise InvalidInput("A question must be an object with type and instructions.")
    text = as_text(given["instructions"])
    match given.get("type"), given.get("criteria"):
        case "noul", None:
            return Noul(text)
        case "noul", dict(criteria):
            return Noul(text, yes=words(criteria.get("true")), no=words(criteria.get("false")))
        case "choice", dict(criteria):
            return Choice(text, {name: words(description) for name, description in criteria.items()})
        case "score", list(criteria):
            return Score(text, [as_text(level) for level in criteria])
    raise InvalidInput("A question must be a noul, a choice with an object of criteria, or a score with a list.")
