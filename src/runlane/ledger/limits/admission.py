"""Charges tenants' limits for tasks that the caller's transaction is about to write."""

import json

from runlane.ledger.ops import OnCallersConnection, Op, Query, call

_REQUEST = "SELECT CAST(runlane.admission_request(CAST(CAST(%(tasks)s AS text) AS json)) AS text)"


def admit(connection: object, tasks: str) -> Op[bool]:
    """Only their transaction sees its own earlier tasks, and only ours lets go of the limits' locks.

    False, with nothing charged, if they are in no transaction. Runlane's own connection then does as well as theirs.
    """
    request = json.loads((yield OnCallersConnection(connection, Query(_REQUEST, {"tasks": tasks}))))
    if request["writer"] and request["tasks"]:
        yield from call("admit_once", **request)
    return bool(request["writer"])
