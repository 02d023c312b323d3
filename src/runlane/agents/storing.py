"""What models and tools give, as JSON that the ledger takes. A call that was paid for must not fail on a stray NUL."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from runlane.schemas.values import UNSTORABLE


def storable(value: Any) -> Any:
    if isinstance(value, str):
        return UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(storable, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def dumped(messages: Sequence[ModelMessage]) -> Any:
    return storable(ModelMessagesTypeAdapter.dump_python(list(messages), mode="json"))
