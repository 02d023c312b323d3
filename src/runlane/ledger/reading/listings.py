"""Lists that may span tenants, which `pages` cannot. SQLAlchemy is slow to import, so import this module on use."""

from typing import Any

from sqlalchemy import Select, func, select, text, true, union
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from runlane.ledger.ops import Op, Query
from runlane.ledger.reading.reads import TASK_COLUMNS
from runlane.ledger.tasks.tables import session, task
from runlane.schemas.records import Session, Task

_DIALECT = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]


def _compiled(statement: Select[Any]) -> Query:
    compiled = statement.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
    return Query(str(compiled), compiled.params)


def tasks(equal: dict[str, str], *, before: str | None, limit: int) -> Op[list[Task]]:
    """The newest tasks whose columns equal `equal`, older than the task `before`."""
    statement = select(text(", ".join(TASK_COLUMNS.values()))).select_from(task).filter_by(**equal)
    if before is not None:
        statement = statement.where(task.c.id < before)
    rows = yield _compiled(statement.order_by(task.c.id.desc()).limit(limit))
    return [Task.model_validate(row) for row in rows]


def sessions(tenant: str | None, *, limit: int) -> Op[list[Session]]:
    """Those that are paused, then those with a task in line."""
    in_line = task.c.place.is_not(None)
    live = union(
        select(task.c.tenant, task.c.session.label("name")).where(in_line),
        select(session.c.tenant, session.c.name).where(session.c.paused_at.is_not(None)),
    ).subquery()
    line = (in_line, task.c.tenant == live.c.tenant, task.c.session == live.c.name)
    statement = (
        select(
            live,
            select(func.count()).where(*line).scalar_subquery().label("unfinished"),
            select(task.c.id).where(*line, task.c.place == 0).scalar_subquery().label("holder"),
            session.c.paused_at,
            session.c.pause_reason,
        )
        .outerjoin_from(live, session, (session.c.tenant == live.c.tenant) & (session.c.name == live.c.name))
        .where(true() if tenant is None else live.c.tenant == tenant)
        .order_by(session.c.paused_at.nulls_last(), live.c.tenant, live.c.name)
        .limit(limit)
    )
    return [Session.model_validate(row) for row in (yield _compiled(statement))]
