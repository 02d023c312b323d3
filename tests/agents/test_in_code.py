"""Agents built in code, with scripted models."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, RunContext, Tool
from pydantic_ai.capabilities import ProcessEventStream, ProcessHistory, SelectModel
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.usage import RequestUsage

from runlane import Budget, Context, Permanent
from runlane.agents import Answer, current_call, run_agent
from runlane.agents.compatible import CompatibleModel
from runlane.agents.unrouted import Unrouted
from tests.agents import tools
from tests.agents.support import call, complete, endless, results_in, text_of

pytestmark = pytest.mark.agents

REFUND = call("refund", order=7, amount=1)


@pytest.fixture
def serve(bench, app):
    def serve(agent, **options):
        bench.declare(name="unused")

        @app.task
        async def support(ctx: Context, prompt: str, user: str | None) -> Answer:
            return await run_agent(ctx, agent, prompt, user=user, **{"route": "chat"} | options)

    return serve


def scripted(asked, *replies, given=7, **options):
    def reply(messages, info):
        asked.append(messages)
        return ModelResponse([replies[len(asked) - 1]], usage=RequestUsage(input_tokens=given, output_tokens=3))

    return FunctionModel(reply, **options)


def test_deps_system_prompts_and_structured_output_work_and_the_agent_is_left_alone(bench, serve, models):
    class Total(BaseModel):
        total: int

    agent = Agent(system_prompt="Count carefully.", output_type=Total, deps_type=int)

    @agent.tool
    def price(ctx: RunContext[int]) -> int:
        return ctx.deps

    serve(agent, deps=70)
    assert bench.ask(call("price"), call("final_result", total=70), session="s").result == complete({"total": 70})
    bench.ask(call("final_result", total=70), session="s")

    assert text_of(models.requests[-1], "system") == "Count carefully."
    assert results_in(models.requests[-1])[0] == "70"
    assert (agent.model, agent.name) == (None, None)


def test_an_agents_own_model_is_a_step_is_charged_and_checks_the_answer(bench, serve):
    asked = []
    verdict = TextPart('```json\n{"supported": true, "receipts": ["r1"], "unrecovered_failures": 0}\n```')
    model = scripted(asked, ToolCallPart("refund", {"order": 7, "amount": 1}), TextPart("Paid."), verdict)
    serve(Agent(model, tools=[tools.refund]), route=None, approve=["refund"])
    task = bench.answer(bench.ask())

    assert (task.result, len(asked), tools.calls) == (complete("Paid."), 3, [("refund", 7, 1)])
    assert bench.client.timeline(task.id).usage.tokens == 30


@pytest.mark.parametrize(("fault", "is_charged"), [(TimeoutError, True), (ConnectionRefusedError, False)])
def test_an_own_models_call_is_charged_an_estimate_if_it_may_have_run(bench, serve, fault, is_charged):
    def never_answers(messages, info):
        raise Permanent("No answer.") from fault()

    serve(Agent(FunctionModel(never_answers)), route=None)
    task = bench.ask()
    assert (task.state, bench.client.timeline(task.id).usage.tokens > 0) == ("failed", is_charged)


@pytest.mark.parametrize(
    ("budget", "words"), [(Budget(tokens=0), "spent"), (Budget(tokens=9), "spent"), (Budget(cost=5), "price")]
)
def test_a_budget_stops_an_agents_own_model_before_it_is_called(bench, serve, budget, words):
    asked = []
    serve(Agent(scripted(asked, TextPart("Hello."))), route=None)
    task = bench.ask(budget=budget)
    assert (task.state, len(asked)) == ("failed", 0)
    assert words in task.error


@pytest.mark.parametrize(
    ("model", "may_be_priced"),
    [
        (("gpt-5.4", "openai", "https://api.openai.com/v1/"), True),
        (("unlisted", "openai", "https://api.openai.com/v1/"), False),
        (("unlisted", "anthropic", "https://api.anthropic.com"), False),
        (("gpt-5.4", "vllm", "http://127.0.0.1:1/v1"), False),
        (("our-deployment", "azure", "http://127.0.0.1:1"), True),
        (("our-route", "anthropic", "http://127.0.0.1:1"), True),
        (("anthropic/claude-sonnet-4-6",), True),
    ],
)
def test_only_a_name_that_may_be_an_alias_is_left_for_its_answer_to_price(model, may_be_priced):
    assert Unrouted(*model).may_be_priced is may_be_priced


@pytest.mark.parametrize("route", ["chat", None])
def test_a_server_that_reports_no_use_is_charged_for_all_that_it_was_sent(bench, serve, models, route):
    model = OpenAIChatModel("silent", provider=OpenAIProvider(base_url=models.url, api_key="dummy"))
    serve(Agent(model, tools=[tools.echo]), route=route, read_only=["echo"], check_answer=False, stream=False)
    head = {"id": "1", "object": "chat.completion", "created": 1, "model": "silent"}
    replies = [{"tool_calls": [call("echo", text="word", times=5000)]}, {"content": "Done."}]
    choices = [{"index": 0, "message": {"role": "assistant"} | it, "finish_reason": "stop"} for it in replies]
    task = bench.ask(*(head | {"choices": [it]} for it in choices))
    assert task.result == complete("Done.") and 5000 < bench.client.timeline(task.id).usage.tokens < 7500


def test_an_agent_that_is_renamed_in_mid_task_repeats_no_effect(bench, serve):
    serve(agent := Agent(name="old", tools=[tools.refund, tools.lookup]), approve=["lookup"])
    task = bench.ask(REFUND, call("lookup", order=7), REFUND, "Done.")
    agent.name = "new"
    assert (bench.answer(task).state, tools.calls) == ("needs_review", [("refund", 7, 1)])


@pytest.mark.parametrize(("route", "stream"), [("chat", False), (None, False), (None, True)])
def test_agents_that_share_a_budget_stay_within_it_however_long_they_would_go_on(bench, app, models, route, stream):
    model = CompatibleModel("own", provider=OpenAIProvider(base_url=models.url, api_key="dummy"))

    @app.task
    async def support(ctx: Context, prompt: str, user: str | None) -> None:
        runs = [run_agent(ctx, Agent(model), prompt, name=name, route=route, stream=stream) for name in "abc"]
        raise (await asyncio.gather(*runs, return_exceptions=True))[0]

    bench.declare(name="unused")
    task = bench.ask(*[endless] * 9, budget=Budget(tokens=5000))
    assert (task.error.partition(":")[0], len(models.requests)) == ("BudgetExceeded", 1)
    assert 4800 < bench.client.timeline(task.id).usage.tokens <= 5000


def test_a_limit_that_is_above_the_models_own_is_left_out(bench, serve):
    limits = []

    def reply(messages, info):
        limits.append(info.model_settings.get("max_tokens"))
        if limits[-1]:
            raise ModelHTTPError(400, "own", "max_tokens is too large. This model supports at most 4096.")
        return ModelResponse([TextPart("Hello.")])

    serve(Agent(FunctionModel(reply)), route=None)
    assert bench.ask(budget=Budget(tokens=50_000)).result == complete("Hello.")
    assert limits == [pytest.approx(50_000, abs=200), None]


def test_a_budget_that_asks_does_so_before_the_next_call_of_its_own_model(bench, serve):
    asked = []
    model = scripted(asked, ToolCallPart("lookup", {"order": 7}), TextPart("Found."), given=987)
    serve(Agent(model, tools=[tools.lookup]), route=None, check_answer=False)
    task = bench.ask(budget=Budget(tokens=1000, on_exhausted="ask"))
    assert (task.state, len(asked), bench.client.timeline(task.id).usage.tokens) == ("waiting_approval", 1, 990)
    assert bench.answer(task).result == complete("Found.")
    assert (len(asked), bench.client.timeline(task.id).usage.tokens) == (2, 1980)


def test_an_agents_own_model_summarises_for_it(bench, serve):
    asked = []
    echoes = [ToolCallPart("echo", {"text": letter, "times": 3000}) for letter in "abcd"]
    model = scripted(asked, *echoes, TextPart("It echoed."), TextPart("Done."), profile={"context_window": 4500})
    serve(Agent(model, tools=[tools.echo]), route=None, check_answer=False, read_only=["echo"])
    assert bench.ask().result == complete("Done.")
    assert (len(asked[-1]), "It echoed." in asked[-1][0].parts[0].content) == (3, True)


def test_a_model_that_an_agent_selects_past_its_route_is_charged_too(bench, serve):
    serve(Agent(capabilities=[SelectModel(lambda ctx: "test")]))
    task = bench.ask()
    assert (task.state, bench.client.receipts(task.id)) == ("succeeded", [])
    assert bench.client.timeline(task.id).usage.tokens > 0


async def refund(ctx: RunContext, order: int, amount: float) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return await tools.refund(order, amount)


@pytest.mark.parametrize("tool", [Tool(tools.refund, requires_approval=True), Tool(refund)], ids=["flag", "raise"])
@pytest.mark.parametrize("approved", [True, False])
def test_pydantic_ais_own_approvals_go_to_a_person(bench, serve, tool, approved):
    serve(Agent(tools=[tool]))
    task = bench.ask(REFUND, "Over.")
    assert (task.state, tools.calls) == ("waiting_approval", [])
    assert bench.answer(task, approved=approved).result == complete("Over.")
    assert tools.calls == [("refund", 7, 1)] * approved


def test_an_effect_that_times_out_is_in_doubt(bench, serve):
    serve(Agent(tools=[Tool(tools.slow, timeout=0.01)]), effects=["slow"])
    assert bench.ask(call("slow", name="pay", after="never")).state == "needs_review"


def test_a_misspelt_protected_tool_stops_the_run_before_any_call(bench, serve, models):
    serve(Agent(tools=[tools.refund]), approve=["refunds"])
    task = bench.ask(REFUND)
    assert (task.state, models.requests) == ("failed", [])
    assert "Did you mean 'refund'?" in task.error


def test_a_toolset_that_a_replay_would_call_again_is_refused(bench, serve):
    class Custom(AbstractToolset):
        id = get_tools = call_tool = None

    serve(Agent(toolsets=[Custom()]))
    assert "Custom cannot be made durable" in bench.ask().error


def test_streaming_and_an_agents_own_trimming_leave_the_stored_history_whole(bench, serve, models, sql):
    seen = []

    async def listen(ctx, events):
        seen.extend([event async for event in events])

    trimming = ProcessHistory(lambda messages: [messages[0], *messages[1:][-2:]])
    serve(Agent(tools=[tools.lookup], capabilities=[trimming, ProcessEventStream(listen)]))
    task = bench.ask(call("lookup", "a", order=1), call("lookup", "b", order=2), "Done.", session="s")

    assert (task.result, len(results_in(models.requests[-1]))) == (complete("Done."), 1)
    assert seen
    assert sql("SELECT json_array_length(value) FROM runlane.step WHERE kind = 'history' AND name !~ ' '") == [(6,)]


def test_a_named_agent_never_gets_the_answer_to_another_prompt(bench, app):
    unpaid, asked = ["Invoice 1"], []
    agent = Agent(scripted(asked, TextPart("Chased 1.")))

    @app.task
    async def support(ctx: Context, prompt: str, user: str | None) -> Answer:
        answer = await run_agent(ctx, agent, unpaid[0], name="chase", stream=False)
        await ctx.approval("send", {})
        return answer

    task = bench.ask()
    unpaid[0] = "Invoice 2"
    assert (bench.answer(task).state, len(asked)) == ("needs_review", 1)
    unpaid[0] = "Invoice 1"
    assert bench.retry(task).result == complete("Chased 1.")


def test_agents_run_one_after_another_and_inside_each_others_tools(bench, app, models):
    async def ask_the_cashier(question: str) -> Answer:
        cashier = Agent(tools=[tools.refund])
        return await run_agent(current_call().context, cashier, question, route="chat", approve=["refund"])

    @app.task
    async def support(ctx: Context, prompt: str, user: str | None) -> list[Answer]:
        agent = Agent(tools=[ask_the_cashier])
        return [await run_agent(ctx, agent, prompt, route="chat", idempotent=["ask_the_cashier"]) for _ in range(2)]

    bench.declare(name="unused")
    task = bench.answer(bench.ask("First.", call("ask_the_cashier", question="Pay."), REFUND, "Paid.", "Second."))
    assert task.result == [complete("First."), complete("Second.")]
    assert (len(models.requests), tools.calls) == (5, [("refund", 7, 1)])
