"""A state, frozen when it is asked about: the caller may change its own afterwards."""

import hashlib
import json
from functools import cached_property
from typing import Any

from runlane.decisions.policies import Policy
from runlane.schemas import values
from runlane.schemas.errors import InvalidInput
from runlane.schemas.redaction import redact


class Snapshot:
    def __init__(self, state: object, policy: Policy) -> None:
        self._fields = policy.redact
        self._json = "null"
        self.refusal: str | None = None
        try:
            self._json = values.encode(state, "state", limit=policy.max_state_bytes)
        except InvalidInput:  # its message quotes the state's keys, which a record may not
            self.refusal = f"The state is over max_state_bytes ({policy.max_state_bytes:,}), or is not JSON."

    @property
    def size(self) -> int:
        return len(self._json)

    @property
    def plain(self) -> Any:
        return json.loads(self._json)

    @cached_property
    def redacted(self) -> Any:
        return redact(self.plain, self._fields)

    @cached_property
    def digest(self) -> str | None:
        """Of the redacted state, so that it cannot be used to guess a short secret."""
        return None if self.refusal else hashlib.sha256(json.dumps(self.redacted, sort_keys=True).encode()).hexdigest()
