"""Ids that sort by the time they were made (UUID version 7), so that indexes grow at one end.

`uuid.uuid7` comes only with Python 3.14.
"""

import os
import time
import uuid

_latest = 0


def new_id() -> str:
    global _latest
    nanoseconds = time.time_ns()
    # Milliseconds, then 12 bits of their fraction. Rising within a process keeps a batch's ids in its order.
    _latest = stamp = max(nanoseconds // 10**6 << 12 | nanoseconds % 10**6 * 4096 // 10**6, _latest + 1)
    head, tail = f"{stamp:015x}", os.urandom(8).hex()
    return f"{head[:8]}-{head[8:12]}-7{head[12:]}-{'89ab'[int(tail[0], 16) & 3]}{tail[1:4]}-{tail[4:]}"


def keyed_id(key: str) -> str:
    """The same in every process, so that a repeated request names what the first one wrote."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, key))
