"""Reads a database URL, and speaks of the database without its password."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from runlane.schemas.errors import InvalidInput, Unavailable

_SCHEME = re.compile(r"postgres(?:ql)?(?P<driver>\+\w+)?://")
_DEFAULTS = {
    "connect_timeout": "5",
    "fallback_application_name": "runlane",
    # A peer that vanished is noticed in seconds, not after the system's two hours.
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}


def connection_options(url: str) -> dict[str, Any]:
    """The arguments for psycopg, from any libpq or SQLAlchemy spelling."""
    try:
        given = conninfo_to_dict(_for_libpq(url.strip()))
        int(given.get("connect_timeout") or 0)
    except (psycopg.ProgrammingError, ValueError):
        given = None  # the parsers' own messages quote the URL
    # An unescaped `@` or `/` spills the password into the host, port or name, which errors would then print.
    if given is None or _spilled(given):
        raise InvalidInput(
            "The database URL is not like postgresql://USER:PASSWORD@HOST:PORT/NAME. "
            "Percent-encode any @, / or % in the password."
        )
    # psycopg itself prepares nothing, so PgBouncer needs no setting.
    return {**_DEFAULTS, **given, "client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}


def unless_pooled(info: psycopg.ConnectionInfo) -> str:
    """A query that gives a row only on a direct connection: a pooler makes up the process id that it reports."""
    return f"SELECT WHERE pg_backend_pid() = {info.backend_pid:d}"


def unreachable(options: dict[str, Any], error: Exception) -> Unavailable:
    cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    return Unavailable(f"Cannot reach {described(options)}: {cause}.")


def described(options: dict[str, Any]) -> str:
    place = ":".join(str(options[part]) for part in ("host", "port") if part in options) or "its default socket"
    return f"the database {options.get('dbname', '')!r} at {place}"


def _for_libpq(url: str) -> str:
    scheme = _SCHEME.match(url)
    if scheme and scheme["driver"]:
        return _from_sqlalchemy(url)
    return url.replace(" ", "%20") if scheme else url  # SQLAlchemy leaves a password's spaces as they are


def _from_sqlalchemy(url: str) -> str:
    """It reads `+` and lists of hosts in its own way, and passes on settings that only asyncpg knows."""
    from sqlalchemy import exc, make_url
    from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

    try:
        _, given = PGDialect_psycopg().create_connect_args(make_url(url))  # type: ignore[no-untyped-call]
    except exc.ArgumentError:
        raise ValueError from None
    given.pop("prepared_statement_cache_size", None)
    if ssl := given.pop("ssl", None):
        given["sslmode"] = {"true": "require", "false": "disable"}.get(ssl, ssl)
    return make_conninfo(**given)


def _spilled(given: dict[str, Any]) -> bool:
    host, port, name = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
    return ("@" in host and not host.startswith(("/", "@"))) or "@" in name or not re.fullmatch(r"[\d,]*", port)
