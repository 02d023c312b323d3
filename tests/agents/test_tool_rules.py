"""Tools are effects until something that can be believed says otherwise. The MCP server is real, in this process."""

import pytest
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from pydantic_ai import Agent, Tool, ToolAnnotations
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import DynamicToolset

from runlane import InvalidInput
from runlane.agents import current_call, run_agent
from runlane.agents.specs import TOOL_LISTS
from runlane.agents.tool_rules import ToolRules
from tests.agents import tools
from tests.agents.support import call, complete, results_in

HINTS = {
    "plain": {},
    "reads": {"readOnlyHint": True},
    "sets": {"idempotentHint": True},
    "wipes": {"destructiveHint": True, "idempotentHint": True},
}


def server():
    mail = FastMCP("mail")
    for name, hints in HINTS.items():
        mail.tool(lambda to=0: "ok", name=name, annotations=hints or None)

    @mail.tool
    def post(to: int) -> str:
        if not to:
            raise ToolError("There is no such person.")
        return "ok"

    return MCPToolset(mail, id="mail")


@pytest.mark.parametrize(
    ("options", "effects", "asked"),
    [
        ({}, ["plain", "reads", "sets", "wipes"], ["wipes"]),
        ({"trusted": ["mail"]}, ["plain"], ["wipes"]),
        ({"trusted": ["mail"], "effects": ["sets"], "read_only": ["plain"], "unattended": ["wipes"]}, ["sets"], []),
    ],
    ids=["untrusted", "trusted", "listed"],
)
def test_a_server_is_believed_only_if_it_is_trusted_or_asks_for_care(bench, app, sql, options, effects, asked):
    @app.task
    async def support(ctx, prompt: str, user: str | None):
        own = Tool(tools.lookup, annotations=ToolAnnotations(read_only=True))
        mail = DynamicToolset(lambda _: server(), id="mail", per_run_step=False) if "effects" in options else server()
        agent = Agent(tools=[own], toolsets=[mail.prefixed("m").renamed({name: f"m_{name}" for name in HINTS})])
        return await run_agent(ctx, agent, prompt, route="chat", check_answer=False, **options)

    bench.declare(name="unused")
    task = bench.ask([call("lookup", order=7), *(call(name, name) for name in HINTS)], "Done.")
    assert [approval.name for approval in bench.client.approvals()] == asked
    assert bench.answer(task).result == complete("Done.")
    assert [name.split()[1] for (name,) in sql("SELECT name FROM runlane.step WHERE effect ORDER BY 1")] == effects


def test_a_mistyped_argument_is_not_sent_and_a_servers_own_error_needs_no_review(bench, app, models):
    @app.task
    async def support(ctx, prompt: str, user: str | None):
        return await run_agent(ctx, Agent(toolsets=[server()]), prompt, route="chat")

    bench.declare(name="unused")
    task = bench.ask(call("wipes", too=1), call("post", to="one"), call("post", to=0), call("post", to=1), "Sent.")
    assert (task.result, bench.client.approvals()) == (complete("Sent."), [])
    assert [it["status"] for it in bench.events(task, "tool_result")] == ["not_run", "not_run", "failed", "succeeded"]
    assert "Correct to: 'one' is not of type 'integer'" in results_in(models.requests[-1])[1]


async def escalate(order: int) -> str:
    ctx = current_call().context
    await ctx.effect("refund", tools.refund, order, 1)
    [found] = await ctx.join([await ctx.spawn("audit", {"order": order})])
    return f"{found}, {(await ctx.approval('close', order)).approved}"


async def pay_and_ask(order: int) -> bool:
    tools.calls.append(("paid", order))
    return (await current_call().context.approval("close", order)).approved


def test_a_tool_that_is_an_effect_cannot_wait_and_so_does_not_act_twice(bench):
    bench.declare(f"{__name__}:pay_and_ask")
    task = bench.ask(call("pay_and_ask", order=3))
    assert (task.state, "list it as idempotent" in task.error) == ("needs_review", True)
    assert (tools.calls, bench.client.approvals()) == ([("paid", 3)], [])


def test_an_idempotent_tool_may_wait_and_goes_on_if_it_is_unlisted_meanwhile(bench, app, models):
    @app.task
    async def audit(ctx, order: int):
        tools.calls.append(("audit", order))
        return f"audited {order}"

    bench.declare(f"{__name__}:escalate", idempotent=["escalate"])
    task = bench.ask([call("escalate", "a", order=1), call("escalate", "b", order=2)], "Done.")
    assert task.state == "waiting_approval"
    bench.declare(f"{__name__}:escalate")
    assert bench.answer(task).result == complete("Done.")
    assert results_in(models.requests[-1]) == ["audited 1, True", "audited 2, True"]
    assert sorted(it[:2] for it in tools.calls) == [(it, n) for it in ("audit", "refund") for n in (1, 2)]


def test_an_idempotent_tool_passes_the_action_guard_and_a_read_only_one_need_not(bench):
    bench.declare("lookup", "refund", idempotent=["refund"])
    bench.switch_on("action_guard", {"answer": False})
    bench.ask(call("lookup", order=7), call("refund", order=7, amount=1))
    assert ([approval.name for approval in bench.client.approvals()], tools.calls) == (["refund"], [("lookup", 7)])


def test_rules_that_contradict_each_other_or_name_nothing_are_refused():
    none = dict.fromkeys(TOOL_LISTS, ())
    with pytest.raises(InvalidInput, match="'pay' is under both effects and read_only"):
        ToolRules((), **none | {"effects": ["pay"], "read_only": ["pay"]})
    with pytest.raises(InvalidInput, match=r"trusted names 'mial', which is no toolset.*'mail'"):
        ToolRules(["mial"], **none).check_names(["pay"], ["mail"])
