"""Agents of the OpenAI Agents SDK, on a scripted model behind the real client. A wait or a review forces a replay."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import agents
import pytest
from agents import Agent, RunContextWrapper, Runner, function_tool, handoff
from agents.extensions.memory import EncryptedSession
from openai import AsyncOpenAI
from openai.types.shared import Reasoning
from pydantic import BaseModel

from runlane import Budget, NotPerformed
from runlane.agents import current_call, run_openai_agent
from tests.agents.providers.openai_apis import Responses
from tests.agents.providers.stand_ins import KEY, StandIns, Structured
from tests.agents.support import DEAR, Streamed, call, endless, results_in, text_of

pytestmark = pytest.mark.agents

agents.set_tracing_disabled(True)

done = []


@function_tool
async def pay(amount: int) -> str:
    done.append(amount)
    if amount == 13:
        raise ConnectionError("The bank hung up.")
    if amount == 0:
        raise NotPerformed("Nothing to pay.")
    return f"Paid {amount}."


@function_tool(needs_approval=True)
def close(account: str) -> str:
    done.append(account)
    return "Closed."


@pytest.fixture
def agent(models):
    done.clear()
    model = agents.OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=models.url, api_key="dummy"))
    return lambda name="Clerk", **more: Agent(name=name, **{"model": model, "tools": [pay, close]} | more)


@pytest.fixture
def run(app, box):
    def run(agent, budget=None, **options):
        @app.task
        async def job(ctx):
            return (await run_openai_agent(ctx, agent, "Do it.", **options)).final_output

        return box.run(job, budget=budget)

    return run


def approve(box, task):
    for approval in box.client.approvals():
        box.client.approve(approval.id, by="finance")
    return box.finish(task.id)


def test_an_approval_is_ours_and_the_replay_repeats_nothing_though_the_instructions_change(agent, run, box, models):
    paying = [call("pay", "a", amount=5), call("pay", "b", amount=6)]
    models.script = [paying, call("close", account="A"), call("close", "c", account="B"), "Done."]
    task = run(agent(instructions=lambda run, agent: f"It is {time.time()}."))
    [approval] = box.client.approvals()
    assert (task.state, approval.details) == ("waiting_approval", {"tool": "close", "arguments": {"account": "A"}})
    approve(box, task)
    box.client.reject(box.client.approvals()[0].id, by="finance", note="Not B.")
    assert box.finish(task.id).result == "Done."
    assert (sorted(done[:2]), done[2:], len(models.requests)) == ([5, 6], ["A"], 4)
    assert results_in(models.requests[-1]) == ["Paid 5.", "Paid 6.", "Closed.", "A person rejected this call. Not B."]


def test_an_effect_that_raises_goes_to_a_person_and_not_to_the_model(agent, run, box, models):
    models.script = [call("pay", amount=13), "Done."]
    task = run(agent())
    [question] = box.client.questions()
    assert (task.state, question.function, question.arguments["amount"]) == ("needs_review", "tool.pay", 13)
    box.client.review(task.id, happened=True, result="Paid, says the statement.", by="finance")
    assert box.finish(task.id).result == "Done."
    assert (done, results_in(models.requests[-1])) == ([13], ["Paid, says the statement."])


def test_so_does_one_that_times_out(agent, run, models):
    @function_tool(timeout=0.01)
    async def hang() -> str:
        await asyncio.Event().wait()

    models.script = [call("hang")]
    assert run(agent(tools=[hang])).state == "needs_review"


def test_the_model_is_told_of_a_call_that_was_not_made(agent, run, models):
    models.script = [call("pay", amount="much"), call("pay", "b", amount=0), "Done."]
    assert run(agent()).result == "Done."
    assert [it.startswith("The call was not made") for it in results_in(models.requests[-1])] == [True, True]


def test_and_of_the_error_of_a_tool_that_is_safe_to_repeat(agent, run, models):
    models.script = [call("pay", amount=13), "Done."]
    assert run(agent(), idempotent=["pay"]).result == "Done."


def test_a_call_past_the_budget_fails_the_task_at_once(agent, run, models):
    models.script = [call("pay", amount=5)]
    task = run(agent(), Budget(tool_calls=0))
    assert (task.state, task.attempt, task.error.startswith("BudgetExceeded"), done) == ("failed", 1, True, [])


@dataclass(slots=True)
class Cart:
    items: list[str] = field(default_factory=list)
    lock: object = field(default_factory=asyncio.Lock)


def test_what_tools_keep_in_the_context_is_there_after_a_replay(agent, app, box, models):
    @function_tool
    def add(run: RunContextWrapper[Cart], item: str) -> str:
        run.context.items.append(item)
        return "Added."

    @app.task
    async def job(ctx):
        await run_openai_agent(ctx, agent(tools=[add, close]), "Do it.", context=(cart := Cart()))
        return cart.items

    models.script = [call("add", item="tea"), call("close", "b", account="A"), call("add", "c", item="jam"), "Done."]
    assert approve(box, box.run(job)).result == ["tea", "jam"]
    assert results_in(models.requests[-1]) == ["Added.", "Closed.", "Added."]


class Shelf:
    def __init__(self):
        self.items = []


SHARED = Shelf()


@pytest.mark.parametrize("shelf, state", [(Shelf, "failed"), (lambda: SHARED, "succeeded")], ids=["own", "shared"])
def test_a_replay_stops_if_it_lacks_a_change_to_the_context(shelf, state, agent, app, runlane_sandbox, models):
    @function_tool
    def add(run: RunContextWrapper[dict], item: str) -> str:
        run.context["shelf"].items.append(item)
        return "Added."

    @app.task
    async def job(ctx):
        await run_openai_agent(ctx, agent(tools=[add, close]), "Do it.", context={"shelf": shelf()})

    box = runlane_sandbox(app, replay=False)
    models.script = [call("add", item="tea"), call("close", "b", account="A"), "Done."]
    task = approve(box, box.run(job))
    assert (task.state, "A tool changed 'shelf'" in (task.error or "")) == (state, state == "failed")
    assert done == ["A"] * (state == "succeeded")


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_an_agent_that_is_handed_off_to_is_durable_too(wrap, agent, run, box, models):
    models.script = [call("transfer_to_teller"), call("pay", "b", amount=5), call("close", "c", account="A"), "Done."]
    clerk = agent(tools=[], handoffs=[wrap(teller := agent("teller"))])
    teller.handoffs.append(clerk)
    assert approve(box, run(clerk)).result == "Done."
    assert (done, len(models.requests)) == ([5, "A"], 4)


@pytest.mark.parametrize("streams", [False, True])
def test_so_is_one_that_is_a_tool(streams, agent, run, box, models):
    inner = [call("pay", "b", amount=5), call("close", "c", account="A")]
    inner = [*(Streamed(calls=[it]) for it in inner), Streamed("Closed it.")] if streams else [*inner, "Closed it."]
    models.script = [call("teller", input="Close A."), *inner, "Done."]
    teller = agent().as_tool("teller", "Does the work.", on_stream=(lambda event: None) if streams else None)
    assert approve(box, run(agent(tools=[teller]))).result == "Done."
    assert (done, len(models.requests), results_in(models.requests[-1])) == ([5, "A"], 5, ["Closed it."])


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: EncryptedSession("chat", it, "dummy")])
def test_a_session_gets_each_turn_once(wrap, agent, run, box, models, tmp_path):
    session = wrap(agents.SQLiteSession("chat", tmp_path / "chat.db"))
    models.script = [call("close", account="A"), "Done."]
    assert approve(box, run(agent(), session=session)).result == "Done."
    kinds = [it.get("type", it.get("role")) for it in asyncio.run(session.get_items())]
    assert kinds == ["user", "function_call", "function_call_output", "message"]
    assert text_of(models.requests[-1], "user") == "Do it."


def test_a_policy_is_not_trusted_with_arguments_that_parsing_would_change(agent, run, models):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] not in (5, "5")

    @function_tool(needs_approval=is_large)
    def send(amount: int) -> str:
        done.append(amount)
        return "Sent."

    models.script = [call("send", amount=5), call("send", "b", amount="5")]
    assert (run(agent(tools=[send])).state, done) == ("waiting_approval", [5])


def test_approvals_can_be_given_to_certain_people(agent, app, box, models):
    @app.task
    async def job(ctx):
        await run_openai_agent(ctx, agent(), "Do it.", ask=partial(ctx.approval, approvers=["finance"]))

    models.script = [call("close", account="A")]
    box.run(job)
    assert box.client.approvals()[0].approvers == ["finance"]


def test_a_budget_stops_it(agent, run, models):
    models.script = [call("pay", amount=5), call("pay", "b", amount=6), "Done."]
    models.tokens_per_call = DEAR
    task = run(agent(), budget=Budget(tokens=DEAR + 1))
    assert (task.state, done) == ("failed", [5])
    assert "budget" in task.error.lower()


@pytest.mark.parametrize(("name", "calls", "words"), [("gpt-5.2", 2, "is spent (cost"), ("unlisted", 0, "price")])
def test_so_does_a_cost_budget(agent, run, models, name, calls, words):
    clerk, models.script = agent(), [call("pay", amount=5), call("pay", "b", amount=6), "Done."]
    clerk.model.model, models.tokens_per_call = name, DEAR
    assert (words in run(clerk, budget=Budget(cost=0.0353)).error, len(models.requests)) == (True, calls)


def test_an_answer_that_a_budget_cuts_off_is_charged_and_asked_for_again_after_a_top_up(agent, run, box, models):
    models.script = [endless, "Done."]
    task = run(agent(), budget=Budget(tokens=2000, on_exhausted="ask"))
    assert (task.state, len(models.requests)) == ("waiting_approval", 1)
    assert 1500 < box.client.timeline(task.id).usage.tokens <= 2000
    assert approve(box, task).result == "Done."


def test_a_budget_that_asks_does_so_before_the_next_call(agent, run, box, models):
    models.script = [call("pay", amount=5), "Done."]
    models.tokens_per_call = DEAR
    task = run(agent(), budget=Budget(tokens=DEAR, on_exhausted="ask"))
    assert (task.state, len(models.requests)) == ("waiting_approval", 1)
    assert (approve(box, task).result, done) == ("Done.", [5])


def test_a_tool_that_cannot_be_stored_is_refused(agent, run, models):
    task = run(agent(tools=[agents.LocalShellTool(executor=print)]))
    assert (task.state, models.requests) == ("failed", [])
    assert "Offer it as a function tool" in task.error


def test_outside_a_task_the_same_agent_runs_as_ever(agent, run, models):
    models.script = ["In a task.", call("pay", amount=13), "Outside."]
    assert run(clerk := agent()).result == "In a task."
    assert clerk.tools == [pay, close]
    assert asyncio.run(Runner.run(agent(), "Do it.")).final_output == "Outside."


def test_a_session_that_goes_by_the_runs_context_still_gets_it(agent, run, models):
    class ByCustomer:
        session_id, session_settings = "chat", None

        async def get_items(self, limit=None, *, wrapper=None):
            return [{"role": "user", "content": f"I am {wrapper.context if wrapper else 'anybody'}."}]

        async def add_items(self, items=(), *, wrapper=None):
            pass

        pop_item = clear_session = add_items

    models.script = ["Done."]
    run(agent(), session=ByCustomer(), context="customer 7")
    assert text_of(models.requests[0], "user") == "I am customer 7.\nDo it."


def test_a_session_in_memory_is_refused(agent, run):
    assert "Give it a file" in run(agent(), session=agents.SQLiteSession("chat")).error


def test_a_call_that_was_refused_stays_refused_when_the_rules_change(agent, run, box, models):
    is_strict = True

    async def is_large(context, arguments, call_id):
        return is_strict

    @agents.tool_input_guardrail
    def in_hours(data):
        verdict = agents.ToolGuardrailFunctionOutput
        return verdict.reject_content("Not now.") if is_strict else verdict.allow()

    def send(amount: int) -> str:
        done.append(amount)
        return "Sent."

    guarded = function_tool(send, name_override="guarded", tool_input_guardrails=[in_hours])
    models.script = [call("guarded", amount=5), call("send", "b", amount=6), "Done."]
    task = run(agent(tools=[guarded, function_tool(send, needs_approval=is_large)]))
    is_strict = False
    box.client.reject(box.client.approvals()[0].id, by="finance")
    assert (box.finish(task.id).result, done) == ("Done.", [])
    assert results_in(models.requests[-1]) == ["Not now.", "A person rejected this call."]


class Total(BaseModel):
    total: int


def test_guardrails_that_run_agents_keep_their_own_verdicts_and_are_asked_once(agent, run, box, models):
    def guardrail(number):
        async def check(context, _, input):
            checker = agent(f"checker {number}", instructions=str(number), tools=[], output_type=Total)
            verdict = (await Runner.run(checker, input)).final_output
            return agents.GuardrailFunctionOutput(None, tripwire_triggered=verdict.total != number)

        return agents.InputGuardrail(check)

    def reply(request):
        if number := text_of(request, "system"):
            return Total(total=number).model_dump_json()
        return "Done." if results_in(request) else call("close", account="A")

    models.script = [reply] * 9
    task = run(clerk := agent(input_guardrails=[guardrail(1), guardrail(2)]))
    clerk.input_guardrails.reverse()
    assert (approve(box, task).result, len(models.requests)) == ("Done.", 4)


@pytest.fixture
def apis():
    with closing(StandIns([Responses])) as apis:
        yield apis


def test_the_responses_api_with_reasoning_a_handoffs_input_and_structured_output(agent, app, box, apis):
    model = agents.OpenAIResponsesModel("gpt-5", AsyncOpenAI(base_url=f"{apis.url}/openai/v1", api_key=KEY))
    thinks = {"model": model, "model_settings": agents.ModelSettings(reasoning=Reasoning(effort="low"))}

    @function_tool
    def count() -> Total:
        done.append(current_call().idempotency_key)
        return Total(total=5)

    @app.task
    async def job(ctx):
        told = []
        teller = agent("teller", tools=[count, close], output_type=Total, **thinks)
        handing = handoff(teller, input_type=Total, on_handoff=lambda run, input: told.append(input.total))
        result = await run_openai_agent(ctx, agent(tools=[], handoffs=[handing], **thinks), "Do it.")
        return [*told, result.final_output.total, len(result.raw_responses)]

    calls = [("transfer_to_teller", {"total": 3}), ("count", {}), ("count", {}), ("close", {"account": "A"})]
    apis.script = [*([it] for it in calls), Structured({"total": 10})]
    assert (approve(box, box.run(job)).result, len(apis.requests), len(set(done))) == ([3, 10, 5], 5, 3)
    items = apis.requests[-1].body["input"]
    assert [it["encrypted_content"] == f"sealed-{it['id']}" for it in items if it.get("type") == "reasoning"] == [
        True
    ] * 4
    assert [it["output"] for it in items if "output" in it][1:] == ["total=5", "total=5", "Closed."]


def test_a_failed_model_call_that_could_use_a_hosted_mcp_server_goes_to_a_person(agent, run, box, models):
    client = AsyncOpenAI(base_url=models.url, api_key="dummy", max_retries=0)

    class CutOff(agents.OpenAIResponsesModel):
        async def get_response(self, *args, **kwargs):
            done.append("asked")
            raise ConnectionError

    till = agents.HostedMCPTool({"type": "mcp", "server_label": "till", "server_url": models.url})
    task = run(agent(model=CutOff("scripted", client), tools=[till]))
    box.client.review(task.id, happened=True, result="It paid.", by="finance")
    assert (box.finish(task.id).result, done) == ("It paid.", ["asked"])


def test_such_a_call_keeps_to_its_budget_and_is_not_made_again_if_that_cuts_it_off(agent, run, box, models):
    class Hosting(agents.OpenAIChatCompletionsModel):
        async def get_response(self, **request):
            return await super().get_response(**request | {"tools": []})

    models.script, client = [endless, "Done."], AsyncOpenAI(base_url=models.url, api_key="dummy")
    till = agents.HostedMCPTool({"type": "mcp", "server_label": "till", "server_url": models.url})
    task = run(agent(model=Hosting("scripted", client), tools=[till]), Budget(tokens=2000))
    assert (task.state, len(models.requests)) == ("needs_review", 1)
    assert 1500 < box.client.timeline(task.id).usage.tokens <= 2000


def test_a_plain_tool_may_run_an_agent_on_a_loop_of_its_own(agent, run, models):
    @function_tool
    def consult() -> str:
        model = agents.OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=models.url, api_key="dummy"))
        return asyncio.run(Runner.run(Agent("Expert", model=model), "Well?")).final_output

    models.script = [call("consult"), "Yes.", "Done."]
    assert (run(agent(tools=[consult])).result, results_in(models.requests[-1])) == ("Done.", ["Yes."])
