"""How long an HTTP server has asked to be left alone."""

import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


def seconds(headers: Mapping[str, str]) -> float | None:
    """From headers that answer to lower-case names. None if there is no such header, or it cannot be read."""
    try:
        if "retry-after-ms" in headers:
            asked = float(headers["retry-after-ms"]) / 1000
        elif headers["retry-after"][:1].isdigit():
            asked = float(headers["retry-after"])
        else:
            asked = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    except (KeyError, ValueError, OverflowError):
        return None
    return None if math.isnan(asked) else max(asked, 0)
