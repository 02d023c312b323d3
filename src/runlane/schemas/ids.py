"""Ids that sort by the time they were made (UUID version 7), so that indexes grow at one end.

`uuid.uuid7` comes only with Python 3.14.
"""

import os
import time
import uuid

_latest = 0


def new_id() -> str:
    return new_ids(1)[0]


def new_ids(count: int) -> list[str]:
    global _latest
    nanoseconds = time.time_ns()
    # Milliseconds, then 12 bits of their fraction. Rising within a process keeps a batch's ids in its order.
    first = max(nanoseconds // 10**6 << 12 | nanoseconds % 10**6 * 4096 // 10**6, _latest + 1)
    _latest = first + count - 1
    heads = map("{:015x}".format, range(first, first + count))
    tails = os.urandom(8 * count).hex(" ", 8).split()
    return [f"{h[:8]}-{h[8:12]}-7{h[12:]}-8{t[:3]}-{t[4:]}" for h, t in zip(heads, tails, strict=True)]


def keyed_id(key: str) -> str:
    """The same in every process, so that a repeated request names what the first one wrote."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, key))
