"""The check that each new connection makes. copies.sql has the rule."""

import logging
import os
from collections.abc import Mapping
from itertools import cycle
from typing import Any, Literal

import psycopg

from runlane.ledger.ops import Op, call
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane")

OnCopy = Literal["refuse", "warn", "allow", "moved"]
"""Services refuse. A person must be able to look and tidy up. `moved` vouches for a new address."""

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_WHY = {
    "restored": "it was restored from a dump or made from a template",
    "elsewhere": "neither its server nor its address is one that the original had. If it has only restarted and been "
    "given another name, connect once by an address that `runlane ledger show` lists",
    "unproven": "it has payloads, and nothing had used it since its server started, so the upgrade could not tell it "
    "from a snapshot",
}


class IsCopy(Unavailable):
    """A service refuses to start, and one that is running waits until someone says what the ledger is."""


def recognise(options: Mapping[str, Any], reached: psycopg.ConnectionInfo, on_copy: OnCopy) -> Op[None]:
    port = reached.port if reached.host in _LOOPBACK or reached.host.startswith("/") else None
    why = yield from call("recognise", given=_addresses(options, reached), local_port=port, moved=on_copy == "moved")
    if why and on_copy in ("refuse", "warn"):
        said = (
            f"This ledger is held as a copy, and runs nothing, since {_WHY[why]}. If it replaces the original, run "
            "`runlane ledger adopt`. If it is to run beside the original, run `runlane ledger separate`."
        )
        if on_copy == "refuse":
            raise IsCopy(said)
        if reached.parameter_status("in_hot_standby") != "on":  # whoever reads from a standby has asked for one
            log.warning(said)


def _addresses(options: Mapping[str, Any], reached: psycopg.ConnectionInfo) -> list[str]:
    """Every host that the URL names, since any of them may be promoted."""
    filed = reached.get_parameters()  # only libpq reads a service file, and it is given one host of any other list
    hosts, ports = (
        str(options.get(it) or os.environ.get(f"PG{it.upper()}") or filed.get(it, "")).split(",")
        for it in ("host", "port")
    )
    named = [(reached.host, str(reached.port)), *zip(hosts, cycle(ports))]
    # Some poolers serve many projects at one host, and choose by what follows a dot in the user's name.
    project = f"{reached.user.rpartition('.')[2]}@" if "." in reached.user else ""
    spelt = ((host if host.startswith("/") else host.lower().rstrip("."), port) for host, port in named if host)
    return sorted(
        {f"{project}{'localhost' if it in _LOOPBACK else it}:{port or 5432}/{reached.dbname}" for it, port in spelt}
    )
