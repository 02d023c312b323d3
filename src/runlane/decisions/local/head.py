"""A logistic head on embeddings, for one wording of one question on one model. It is stored as plain JSON."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from runlane.decisions.local.encoder import Vectors
from runlane.decisions.questions import Question, from_wire
from runlane.schemas.errors import InvalidInput

_INVERSE_PENALTY = 10.0
_STEPS = 600


class Head(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    model: str
    question: dict[str, Any]
    temperature: float = Field(gt=0)
    weights: list[list[float]]  # a row for each of the question's keys, ending in its bias

    @model_validator(mode="after")
    def _has_a_row_for_each_key(self) -> Self:
        if len(self.weights) != len(self.asked.keys) or len({len(row) for row in self.weights}) != 1:
            raise ValueError("its weights do not fit its question")
        return self

    @property
    def asked(self) -> Question:
        return from_wire(self.question)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InvalidInput(f"The head {path} cannot be read: {error.strerror}.") from None
        except ValidationError:
            raise InvalidInput(f"{path} is not a head written by `runlane decisions train`.") from None


def probabilities(weights: Vectors, vectors: Vectors, temperature: float = 1.0) -> Vectors:
    scores = (vectors @ weights[:, :-1].T + weights[:, -1]) / temperature
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True))


def fit(vectors: Vectors, labels: list[int], classes: int) -> Vectors:
    """Penalised logistic regression by accelerated gradient descent. Unit vectors bound its curvature by 1."""
    rows = len(labels)
    inputs, targets = np.hstack([vectors, np.ones((rows, 1))]), np.eye(classes)[labels]
    penalty = 1 / (_INVERSE_PENALTY * rows)
    root = (penalty / (1 + penalty)) ** 0.5
    weights = ahead = np.zeros((classes, inputs.shape[1]))
    for _ in range(_STEPS):
        gradient = (probabilities(ahead, vectors) - targets).T @ inputs / rows + penalty * ahead
        stepped = ahead - gradient / (1 + penalty)
        weights, ahead = stepped, stepped + (1 - root) / (1 + root) * (stepped - weights)
    return weights
