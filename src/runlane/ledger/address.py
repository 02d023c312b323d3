"""Reads a database URL, and speaks of the database without its password."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from runlane.schemas.errors import InvalidInput, Unavailable

_SQLALCHEMY_SCHEME = re.compile(r"^postgres(?:ql)?\+\w+://")
_ASYNCPG_SSL = re.compile(r"(?<=[?&])ssl=(?!true\b)")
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
        given = conninfo_to_dict(_ASYNCPG_SSL.sub("sslmode=", _SQLALCHEMY_SCHEME.sub("postgresql://", url.strip())))
    except (psycopg.ProgrammingError, UnicodeError):
        given = None  # libpq's own message quotes the URL
    # An unescaped `@` or `/` spills the password into the host, port or name, which errors would then print.
    if given is None or _spilled(given):
        raise InvalidInput(
            "The database URL is not like postgresql://USER:PASSWORD@HOST:PORT/NAME. "
            "Percent-encode any @, /, % or space in the password."
        )
    # Statements are not prepared, so PgBouncer needs no setting. The routines keep their plans in the server.
    return {**_DEFAULTS, **given, "client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}


def unreachable(options: dict[str, Any], error: Exception) -> Unavailable:
    cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    place = ":".join(str(options[part]) for part in ("host", "port") if part in options) or "its default socket"
    return Unavailable(f"Cannot reach the database {options.get('dbname', '')!r} at {place}: {cause}.")


def _spilled(given: dict[str, Any]) -> bool:
    host, port, name = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
    return ("@" in host and not host.startswith(("/", "@"))) or "@" in name or not re.fullmatch(r"[\d,]*", port)
