"""Answers from embeddings: by a trained head if the question has one, and a Choice otherwise by its nearest option.

Embeddings compare topics and ignore instructions, so without a head there is no answer to a Noul or a Score.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from runlane.decisions import thresholds
from runlane.decisions.local import head
from runlane.decisions.local.encoder import Encoder, Vectors
from runlane.decisions.provider import Abstention, Answer, Reply, Request
from runlane.decisions.provider_specs import ProviderSpec
from runlane.decisions.questions import Question, as_text
from runlane.schemas.errors import InvalidInput

_SHARPNESS = 20.0  # the scale of cosines that sentence-embedding models are commonly trained with


class Classifier:
    def __init__(self, encoder: Encoder, heads: Sequence[head.Head] = ()) -> None:
        self._encoder = encoder
        self._option_vector = lru_cache(maxsize=1024)(encoder.embed)
        self._heads = {it.asked.version: (np.array(it.weights), it.temperature) for it in heads}
        for it in heads:
            if it.model != encoder.revision:
                raise InvalidInput(f"A head was trained on {it.model}, not on {encoder.revision}. Train it again.")
        if len(self._heads) < len(heads):
            raise InvalidInput("Two heads answer the same question; keep one.")
        trained = hashlib.sha256("".join(it.model_dump_json() for it in heads).encode()).hexdigest()[:8]
        self.revision = f"{encoder.revision}+{trained}" if heads else encoder.revision

    @classmethod
    def load(cls, spec: ProviderSpec) -> Self:
        heads = [head.Head.read(Path(path)) for path in spec.heads]
        return cls(Encoder.load(spec), heads)

    def reply(self, request: Request) -> Reply:
        answers: dict[str, Answer | Abstention] = {}
        vector = None
        for name, question in request.questions.items():
            if question.type == "choice" or question.version in self._heads:
                vector = self._encoder.embed(as_text(request.state)) if vector is None else vector
                answers[name] = Answer(self.probabilities(question, vector))
            else:
                why = f"The local model has no head for this {question.type}; `runlane decisions train` makes one."
                answers[name] = Abstention(why)
        return Reply(answers, self.revision)

    def probabilities(self, question: Question, vector: Vectors) -> dict[str, float]:
        if trained := self._heads.get(question.version):
            found = head.probabilities(trained[0], vector, trained[1]).tolist()
        else:
            cosines = [float(self._option_vector(text) @ vector) for text in question.descriptions]
            found = thresholds.softmax(cosines, 1 / _SHARPNESS)
        return dict(zip(question.keys, found, strict=True))
