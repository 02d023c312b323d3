"""Which of an object's fields say what it is. No `__getattr__` is asked, since that may load something."""

import gc
import re
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import count, cycle, repeat
from types import AsyncGeneratorType, BuiltinFunctionType, CoroutineType, GeneratorType
from typing import Any

from runlane.schemas.values.classes import descriptors, essential_state, got, per_class
from runlane.workers.replay.operations import caller

# Live things that need not be context managers, as `package.Class`, so that no package has to be imported.
_LIVE = re.compile(
    r"_?asyncio\.(AbstractEventLoop|Future|Event|Queue|Stream(Reader|Writer))|_?queue\.(Simple)?Queue|concurrent\.Future"
    r"|(threading|multiprocessing|anyio)\.(Thread|BaseProcess|Event|Barrier|(Simple)?Queue)|logging\.LoggerAdapter"
    r"|unittest\.NonCallableMock|_random\.Random|psycopg_pool\.BasePool"
    r"|sqlalchemy\.(Engine|AsyncEngine|Pool|sessionmaker|async_sessionmaker|scoped_session)|botocore\.BaseClient"
    r"|asyncpg\.(Connection|PoolConnectionProxy)|django\.BaseDatabaseWrapper|sqlite3\.Cursor"
)
# Words in the names of fields.
_BOOKKEEPING = re.compile(
    r"_(caches?|cached|counters?|calls|hits|stats|metrics|(call|request|retry|error)_count)(_|$)|^_hash$"
)
_ADDRESS = re.compile(
    r"_(url|uri|dsn|conninfo|host|endpoint|filename|auth|headers|params|credentials?|account|merchant|tenant)(_|$)"
    r"|_(port|db|id|number|bind|engine|client|session|http|conn|connection|connection_pool|connection_kwargs)$"
)
_PASSING = re.compile(r"_(state|status|last|local|version|platform|(request|session|thread|process|next)_id)(_|$)")
_USUAL_HEADER = re.compile(r"user-agent|accept-encoding", re.IGNORECASE)  # they change with what is installed
_FRAMED: dict[type, str] = {GeneratorType: "gi", AsyncGeneratorType: "ag", CoroutineType: "cr"}
_SECRETIVE = {"posix.ScandirIterator", "_sre.SRE_Scanner"}  # as `os.scandir` and `re.finditer` give
_ANSWER_SECONDS = 10  # it answers at once, unless its call is over


def type_name(cls: type) -> str:
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


@per_class
def is_live(cls: type) -> bool:
    return any(_LIVE.fullmatch(type_name(base)) for base in cls.__mro__)


@per_class
def is_one_shot(cls: type) -> bool:
    """A coroutine, or an iterator of Python's own that has an end."""
    is_standard = type_name(cls).partition(".")[0] in sys.stdlib_module_names and cls not in (count, cycle, repeat)
    return is_standard and issubclass(cls, Iterator | AsyncIterator | CoroutineType)


@per_class
def is_secretive(cls: type) -> bool:
    """Nothing tells what it will give, short of using it up."""
    return type_name(cls) in _SECRETIVE


def hides_rows(value: Any) -> bool:
    """A `sqlite3` cursor holds its statement while it has rows to give, but does not tell the query."""
    is_cursor = issubclass(type(value), getattr(sys.modules.get("sqlite3"), "Cursor", ()))
    held = gc.get_referents(value) if is_cursor and value.description else ()
    return any(type_name(type(it)) == "sqlite3.Statement" for it in held)


@per_class
def _is_opaque(cls: type) -> bool:
    """Whether it may hold more than its slots and its `__dict__`."""
    return any(
        type(vars(base).get("__new__")) is BuiltinFunctionType or base.__flags__ & 1 << 8  # an immutable type
        for base in cls.__mro__[:-1]
    )


def _getters(cls: type) -> dict[str, Any]:
    """The public attributes that are written in C."""
    return {name: each for name, each in descriptors(cls, "getset_descriptor").items() if name[0] != "_"}


def split(cls: type, held: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The public fields, with those behind a property, and the private ones that are no caches or counters."""
    properties = descriptors(cls, "property")
    public, private = {}, {}
    for name, item in held.items():
        bare = name.rpartition("__")[2].lstrip("_")
        if not name.startswith("_"):
            public[name] = item
        elif bare in properties and bare not in held and bare not in public:
            public[bare] = item
        elif item is not None and not _BOOKKEEPING.search(name):
            private[name] = item
    return public, private


def public(value: object) -> dict[str, Any]:
    return split(type(value), essential_state(value))[0]


def _reduced(value: Any) -> list[Any]:
    with suppress(Exception):
        return list(value.__reduce_ex__(4)[1:])
    return []


def inner(value: Any) -> object:
    """What an object that is written in C holds: what it would give to pickle, or else all that it tells."""
    if not _is_opaque(type(value)):
        return None
    if parts := _reduced(value):
        # Its `__dict__` is read apart, and members come as iterators of their own.
        return [parts[0], [part for part in parts[1:2] if part is not getattr(value, "__dict__", None)], *parts[2:]]
    text = repr(value)
    members = list(value) if hasattr(value, "__len__") and iter(value) is not value else None
    digest = value.hexdigest() if hasattr(value, "hexdigest") else None
    return [dict(got(value, _getters(type(value)))), members, digest, None if "0x" in text else text]


def sources(value: Any) -> list[object]:
    """All that decides what a one-shot iterator has yet to give. Nothing is taken from it."""
    if prefix := _FRAMED.get(type(value)):
        code, frame = getattr(value, f"{prefix}_code"), getattr(value, f"{prefix}_frame")
        if frame is None:
            return []
        variables = [item for _, item in sorted(frame.f_locals.items())]
        loops = [it for it in gc.get_referents(value) if is_one_shot(type(it)) and id(it) not in map(id, variables)]
        constants = [it for it in code.co_consts if type(it) is not type(code)]
        name = (code.co_code, code.co_names, constants) if code.co_name == "<genexpr>" else code.co_name
        return [name, frame.f_lineno - code.co_firstlineno, *variables, *loops]
    if type(value).__name__ == "set_iterator":  # whose order differs between processes
        return [set(value.__reduce__()[1][0])]
    return [inner(value), essential_state(value), *([] if _reduced(value) else gc.get_referents(value))]


def address(value: Any) -> dict[str, Any]:
    """Where a client or connection leads, and as whom. The rest of it changes as it is used."""
    cls = type(value)
    bases = set(map(type_name, cls.__mro__))
    if "psycopg.BaseConnection" in bases:
        return {name: getattr(value.info, name) for name in ("host", "port", "dbname", "user")}
    if bases & {"asyncpg.Connection", "asyncpg.PoolConnectionProxy"}:
        return {"address": value._addr, "dbname": value._params.database, "user": value._params.user}
    if "django.BaseDatabaseWrapper" in bases:
        return {"alias": value.alias}
    if bases & {"psycopg.BaseCursor", "psycopg2.cursor"}:
        has_rows = value.description and (getattr(value, "name", None) or value.rownumber < value.rowcount)
        query = has_rows and (value.query if "psycopg2.cursor" in bases else (value._query.query, value._query.params))
        return {"connection": value.connection, "rows": query or None}
    if "sqlalchemy.ResultInternal" in bases:
        result = getattr(value, "_real_result", None) or value
        context = (getattr(result, "raw", None) or result).context
        return {"engine": context.engine, "rows": (context.statement, context.parameters)}
    if bases & {"sqlite3.Connection", "sqlite3.Cursor"}:
        return {"file": _sqlite_file(getattr(value, "connection", value))}
    if bases & {"asyncio.StreamReader", "asyncio.StreamWriter"}:
        return _peer(value._transport.get_extra_info("socket"), value._transport.get_extra_info("ssl_object"))
    if "_socket.socket" in bases:
        return _peer(value, value)
    # An unknown class may keep its address under any name. The text in these is the likes of a thread's name.
    is_known = is_live(cls) or type_name(cls).partition(".")[0] in sys.stdlib_module_names
    getters = {name: each for name, each in _getters(cls).items() if _ADDRESS.search(f"_{name}")}
    found = {}
    for name, item in (essential_state(value) | dict(got(value, getters))).items():
        words = f"_{name.lower()}"
        is_text = not is_known and (issubclass(type(item), str) or hasattr(type(item), "get_secret_value"))
        if item is None or _PASSING.search(words) or _BOOKKEEPING.search(words):
            continue
        if words.endswith("_headers") and isinstance(item, Mapping):
            found[name] = {key: item[key] for key in item if not _USUAL_HEADER.fullmatch(str(key))}
        elif is_text or _ADDRESS.search(words):
            found[name] = item
    return found


def _peer(socket: Any, tls: object) -> dict[str, Any]:
    """With no peer, its own address. A host's name is better than its number, of which it may have several."""
    try:
        peer = socket.getpeername()
    except OSError:
        return {"bound": socket.getsockname()}
    return {"peer": (host, peer[1]) if (host := getattr(tls, "server_hostname", None)) else peer}


def _sqlite_file(connection: Any) -> object:
    """A plain handler's connection answers only in that handler's thread."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            databases = sys.modules["sqlite3"].Cursor(connection).execute("PRAGMA database_list").fetchall()
            answer.set_result(databases[0][2])
        except Exception as error:
            answer.set_exception(error)

    if (plain := caller.get()) and all(it.done() for it in plain.posted):
        plain.post(ask)
    else:
        ask()
    return answer.result(_ANSWER_SECONDS)
