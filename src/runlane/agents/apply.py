"""The `agents` section. It is checked against the routes that the whole file will leave in the ledger."""

from runlane.agents import queries as ledger
from runlane.agents.specs import AgentName, AgentSpec
from runlane.ledger.ops import Op, Row
from runlane.ledger.sections import Planned, after, changes_to, refuse_any, stored_form
from runlane.routing import queries as route_ledger
from runlane.routing.apply import Sections as RoutingSections
from runlane.schemas.errors import suggestion


class Sections(RoutingSections):
    agents: dict[AgentName, AgentSpec] | None = None


def plan(file: Sections, prune: bool) -> Op[Planned]:
    if file.agents is None and not (prune and file.routes is not None):
        return Planned()
    found = yield from route_ledger.declared()
    routes = after(dict.fromkeys(found.routes), None if file.routes is None else dict.fromkeys(file.routes), prune)
    old = {id: AgentSpec.model_validate(spec) for id, spec in (yield from ledger.declared()).items()}
    new = after(old, file.agents, prune)
    faults = [
        (id, f"route is {agent.route!r}, which is not under routes.{suggestion(agent.route, routes)}")
        for id, agent in new.items()
        if agent.route not in routes
    ]
    refuse_any("agents", file.agents, faults)

    changed = {id: _row(new.get(id)) for id in old | new if old.get(id) != new.get(id)}
    statements = [ledger.store(changed)] if changed else []
    return Planned(changes_to("agents", old, new, file.agents), statements, first=[route_ledger.hold(found)])


def _row(agent: AgentSpec | None) -> Row | None:
    if agent is None:
        return None
    policy = {"queue": agent.queue, "attempts": agent.attempts, "timeout": agent.timeout.total_seconds()}
    return {"spec": stored_form(agent), "policy": policy}
