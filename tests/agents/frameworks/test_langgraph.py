"""LangGraph's graphs, on a scripted model behind the real client. A wait or a review forces another attempt."""

import asyncio
import itertools
import operator
import threading
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.outputs import GenerationChunk
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.func import task as graph_task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from runlane import Budget
from runlane.agents import current_call, run_graph
from runlane.agents.frameworks import node_calls
from runlane.agents.frameworks.checkpointer import Checkpointer
from runlane.ledger.connections.errors import Fenced
from runlane.ledger.ops import call as routine
from runlane.schemas.errors import RunlaneError
from runlane.workers.attempt import CANCEL_SECONDS
from tests.agents.support import DEAR, TOKENS_PER_CALL, Streamed, call, endless, results_in

pytestmark = [pytest.mark.agents, pytest.mark.filterwarnings("error:After a crash")]

done = []


@tool
def pay(amount: int) -> str:
    """Pays."""
    done.append(amount)
    if amount == 13:
        raise ConnectionError("The bank hung up.")
    return f"Paid {amount}."


@tool
async def close(account: str) -> str:
    """Closes an account, if a person agrees."""
    if not interrupt({"close": account}):
        return "Rejected."
    done.append(account)
    return "Closed."


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def chain(*nodes, state=Notes, **options):
    builder = StateGraph(state).add_sequence([(f"node {n}", node) for n, node in enumerate(nodes)])
    return builder.add_edge(START, "node 0").compile(**options)


@pytest.fixture
def model(models):
    done.clear()
    return ChatOpenAI(model="scripted", base_url=models.url, api_key="dummy", max_retries=0)


@pytest.fixture
def run(app, box):
    def run(graph, budget=None, **options):
        @app.task
        async def job(ctx):
            return (await run_graph(ctx, graph, {"notes": []}, **options))["notes"]

        return box.run(job, budget=budget)

    return run


@pytest.fixture
def agent(app, box, model):
    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([pay, close]))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")

    @app.task
    async def chat(ctx, thread=None):
        config = {"configurable": {"thread_id": thread}} if thread else None
        return [
            it.text for it in (await run_graph(ctx, builder.compile(), {"messages": ["Do it."]}, config))["messages"]
        ]

    return lambda thread=None, **options: box.run(chat, {"thread": thread}, **options)


@pytest.fixture
def talk(app, box):
    def talk(graph, **options):
        @app.task
        async def job(ctx):
            return (await run_graph(ctx, graph, {"messages": ["Do it."]}, **options))["messages"][-1].text

        return box.run(job)

    return talk


def answer(box, task, approved=True, **more):
    [approval] = box.client.approvals()
    (box.client.approve if approved else box.client.reject)(approval.id, by="finance", **more)
    return box.finish(task.id)


def allow(box, task, *allowed):
    """Approves those, and rejects all else, in whichever order they are asked."""
    while approvals := box.client.approvals():
        for it in approvals:
            (box.client.approve if it.details in allowed else box.client.reject)(it.id, by="finance")
        task = box.finish(task.id)
    return task


def test_the_checkpointer_passes_langgraphs_own_suite(app, box):
    @app.task
    async def job(ctx):
        @checkpointer_test(name="runlane")
        async def saver():
            yield Checkpointer(ctx)

        report = await validate(saver)
        ran = {name: it for name, it in report.results.items() if it.detected}
        return {name: it.failures for name, it in ran.items()}, sum(it.tests_passed for it in ran.values())

    failures, passed = box.run(job).result
    assert failures == {name: [] for name in ("put", "put_writes", "get_tuple", "list", "delete_thread")}
    assert passed > 50


def test_a_run_that_has_lost_its_task_can_change_no_thread(lane, client):
    client.enqueue("job")
    [claim] = lane.claim()
    client.cancel(claim.task_id)
    part = '[{"writer": "", "position": -1, "facts": {}, "encoding": "null", "value": ""}]'
    for name, more in (
        ("store_checkpoint", {"place": '["t", "", "1"]', "parts": part}),
        ("delete_thread", {"wanted": "t"}),
    ):
        with pytest.raises(Fenced, match="cancelled"):
            lane.run(routine(name, of_task=claim.task_id, run=claim.fence, **more))


def test_a_node_that_is_run_again_repeats_no_tool_and_each_answer_goes_to_its_own_question(agent, box, models):
    both = [call("pay", "b", amount=6), call("close", "c", account="A"), call("close", "d", account="B")]
    models.script = [call("pay", amount=5), both, call("pay", "e", amount=7), "Done."]
    task = agent()
    assert (task.state, done) == ("waiting_approval", [5, 6])
    assert allow(box, task, {"close": "A"}).result[-1] == "Done."
    assert (done, len(models.requests)) == ([5, 6, "A", 7], 4)
    assert results_in(models.requests[-1]) == ["Paid 5.", "Paid 6.", "Closed.", "Rejected.", "Paid 7."]


def test_a_tool_that_pays_through_another_before_it_asks_pays_once(model, run, box):
    @tool
    def book(amount: int) -> list:
        """Pays a deposit, and asks about the rest."""
        return [pay.invoke({"amount": 1}), interrupt(amount) and pay.invoke({"amount": amount})]

    task = run(chain(lambda state: {"notes": book.invoke({"amount": 5})}))
    assert (answer(box, task).result, done) == (["Paid 1.", "Paid 5."], [1, 5])


def test_a_tool_that_raises_goes_to_a_person(agent, box, models):
    models.script = [call("pay", amount="much"), call("pay", "b", amount=5), call("pay", "c", amount=13), "Done."]
    task = agent()
    [question] = box.client.questions()
    assert (task.state, question.function, question.arguments["amount"]) == ("needs_review", "tool.pay", 13)
    box.client.review(task.id, happened=True, result="Paid, says the statement.", by="finance")
    assert box.finish(task.id).result[-3:] == ["", "Paid, says the statement.", "Done."]
    assert (done, len(models.requests)) == ([5, 13], 4)


def test_a_failed_model_call_is_tried_again_from_the_last_checkpoint(agent, models):
    models.script = [call("pay", amount=5), 500, "Done."]
    assert agent().result == ["Do it.", "", "Paid 5.", "Done."]
    assert (done, len(models.requests)) == ([5], 3)


def test_a_budget_stops_it(agent, models):
    models.script = [call("pay", amount=5), call("pay", "b", amount=6), "Done."]
    models.tokens_per_call = DEAR
    assert (agent(budget=Budget(tokens=DEAR + 1)).state, done) == ("failed", [5])


def test_the_draft_that_is_approved_is_the_one_that_is_sent_from_a_plain_node_of_a_subgraph(model, run, box, models):
    def draft(state):
        text = model.invoke("Write it.").text
        return {"notes": [text, pay.invoke({"amount": 5}), interrupt(text)]}

    models.script = ["First draft.", "Second draft."]
    inner = chain(draft)
    task = run(chain(lambda state: inner.invoke(state)))
    assert answer(box, task).result == ["First draft.", "Paid 5.", True]
    assert done == [5]


class Writer(FakeListLLM):
    def _stream(self, prompt, *_, **__):
        return (GenerationChunk(text=letter) for letter in self._call(prompt))


def test_every_way_to_call_a_model_is_stored_and_charged(model, run, box, models):
    writer = Writer(responses=["Four.", "Five.", "Too many."])

    def plain(state):
        drafts = ["".join(it.text for it in model.stream("One?")), model.generate([[HumanMessage("Two?")]])]
        drafts[1] = drafts[1].generations[0][0].text
        return {"notes": [*drafts, interrupt("Go on?")]}

    async def awaited(state):
        [chunk] = [it async for it in model.astream("Three?")]
        drafts = [chunk.text, chunk.tool_calls[0]["args"], await writer.ainvoke("Four?")]
        return {"notes": [*drafts, *[it async for it in writer.astream("Five?")], interrupt("Go on?")]}

    models.script = [Streamed("O", "ne."), "Two.", Streamed("Th", "ree.", calls=[call("pay", amount=5)])]
    task = allow(box, run(chain(plain, awaited)), "Go on?")
    assert task.result == ["One.", "Two.", True, "Three.", {"amount": 5}, "Four.", "Five.", True]
    assert (len(models.requests), box.client.timeline(task.id).usage.tokens) == (3, 3 * TOKENS_PER_CALL + 2 * 4)


def test_a_models_events_are_refused(model, run, models):
    task = run(chain(lambda state: {"notes": [model.stream_events("Write it.", version="v3").text]}))
    assert ("has no events" in task.error, models.requests) == (True, [])


@pytest.mark.parametrize(("name", "calls", "words"), [("gpt-5.2", 2, "is spent (cost"), ("unlisted", 1, "price")])
def test_a_cost_budget_stops_it(model, agent, models, name, calls, words):
    model.model_name, models.script = name, [call("pay", amount=5), call("pay", "b", amount=6), "Done."]
    models.tokens_per_call = DEAR
    assert (words in agent(budget=Budget(cost=0.0353)).error, len(models.requests)) == (True, calls)


def test_an_answer_that_a_budget_cuts_off_is_charged_and_asked_for_again_after_a_top_up(agent, box, models):
    models.script = [endless, "Done."]
    task = agent(budget=Budget(tokens=2000, on_exhausted="ask"))
    assert (task.state, len(models.requests)) == ("waiting_approval", 1)
    assert 1500 < box.client.timeline(task.id).usage.tokens <= 2000
    assert answer(box, task).result[-1] == "Done."


def test_a_budget_that_asks_does_so_before_the_next_call(agent, box, models):
    models.script = [call("pay", amount=5), "Done."]
    models.tokens_per_call = DEAR
    task = agent(budget=Budget(tokens=DEAR, on_exhausted="ask"))
    assert (task.state, len(models.requests)) == ("waiting_approval", 1)
    assert (answer(box, task).result[-1], done) == ("Done.", [5])


def test_a_subgraph_pays_once_though_the_node_that_calls_it_is_run_again(model, run, box):
    inner = chain(lambda state: {"notes": [pay.invoke({"amount": 5})]})
    task = run(chain(lambda state: {"notes": [*inner.invoke(state)["notes"], interrupt("Go on?")]}))
    assert (answer(box, task).result, done) == (["Paid 5.", True], [5])


def test_branches_ask_together_and_pay_once(model, run, box):
    def branch(amount):
        return lambda state: {"notes": [pay.invoke({"amount": amount}), interrupt(amount)]}

    builder = StateGraph(Notes).add_node("a", branch(5)).add_node("b", branch(6))
    task = run(builder.add_edge(START, "a").add_edge(START, "b").compile())
    for approval in box.client.approvals():
        (box.client.approve if approval.details == 5 else box.client.reject)(approval.id, by="finance")
    assert (box.finish(task.id).result, sorted(done)) == (["Paid 5.", True, "Paid 6.", False], [5, 6])


def test_the_same_question_is_asked_each_time(run, box):
    task = run(chain(*[lambda state: {"notes": [interrupt("Go on?")]}] * 2))
    assert answer(box, task).state == "waiting_approval"
    assert answer(box, task, approved=False).result == [True, False]


class Address(BaseModel):
    town: str


class Delivery(BaseModel):
    to: Address


def test_an_interrupt_with_a_schema_asks_for_a_value(run, box):
    def ask(state):
        return {
            "notes": [interrupt("Who?", response_schema=str), interrupt("Where?", response_schema=Delivery).to.town]
        }

    task = run(chain(ask))
    answer(box, task, value={"answer": "A customer"})
    with pytest.raises(RunlaneError, match="town"):
        answer(box, task, value={"to": {}})
    assert answer(box, task, value={"to": {"town": "Bern"}}).result == ["A customer", "Bern"]


def test_the_task_can_say_what_an_interrupt_returns(app, box):
    @app.task
    async def job(ctx):
        async def decide(question):
            return "yes" if await ctx.approval("send", question, approvers=["finance"]) else "no"

        graph = chain(lambda state: {"notes": [interrupt("Send?")]})
        return await run_graph(ctx, graph, {"notes": []}, answer=decide)

    assert answer(box, box.run(job)).result == {"notes": ["yes"]}


def test_a_thread_goes_on_across_its_tenants_tasks_and_is_deleted_with_the_last(agent, box, models):
    models.script = ["One.", "Two.", "Elsewhere.", "Three.", "Anew."]
    first, second = agent("t"), agent("t")
    assert agent("t", tenant="other").result == ["Do it.", "Elsewhere."]
    box.client.delete(first.id)
    third = agent("t")
    assert third.result[1::2] == ["One.", "Two.", "Three."]
    for task in (second, third):
        box.client.delete(task.id)
    assert agent("t").result == ["Do it.", "Anew."]


def test_a_task_whose_thread_another_has_taken_over_fails(agent, box, models):
    models.script = [call("close", account="A"), "Done."]
    task = agent("t")
    agent("t")
    assert "Give the tasks of one thread one session" in answer(box, task).error
    assert done == []


def test_a_subgraph_that_keeps_no_checkpoints_is_refused_before_it_acts(model, run):
    task = run(chain(chain(lambda state: {"notes": [pay.invoke({"amount": 5})]}, checkpointer=False)))
    assert (task.state, "Leave that option out" in task.error, done) == ("failed", True, [])


def test_breakpoints_are_refused(run):
    task = run(chain(lambda state: {}, interrupt_before=["node 0"]))
    assert (task.state, "Call interrupt()" in task.error) == ("failed", True)


AGAIN = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


def retried(node):
    return StateGraph(Notes).add_node("node", node, retry_policy=AGAIN).add_edge(START, "node").compile()


def flaky(times=1):
    errors = [ConnectionError("Try again.")] * times

    def fail():
        if errors:
            raise errors.pop()

    return fail


def test_a_nodes_retry_policy_pays_once_also_in_its_subgraph(model, run):
    fail, inner = flaky(), chain(lambda state: {"notes": [pay.invoke({"amount": 6})]})

    def node(state):
        notes = [pay.invoke({"amount": 5}), pay.run({"amount": 5}), *inner.invoke(state)["notes"]]
        fail()
        return {"notes": notes}

    assert (run(retried(node)).result, done) == (["Paid 5.", "Paid 5.", "Paid 6."], [5, 5, 6])


def test_a_retry_asks_the_model_again_and_the_later_reply_stands(model, run, box, models):
    async def node(state):
        number = int((await model.ainvoke("A number?")).text)
        return {"notes": [number, interrupt(number)]}

    models.script = ["None.", "7", "8"]
    assert (answer(box, run(retried(node))).result, len(models.requests)) == ([7, True], 2)


def test_a_fallbacks_reply_stands_and_is_charged_once(model, run, box, models):
    async def node(state):
        draft = (await model.with_fallbacks([model.model_copy()]).ainvoke("Write it.")).text
        return {"notes": [draft, interrupt(draft)]}

    models.script = [500, "The fallback's.", "The first model's."]
    task = run(chain(node), budget=Budget(tokens=TOKENS_PER_CALL))
    assert answer(box, task).result == ["The fallback's.", True]


@pytest.mark.parametrize(("same", "paid"), [(True, 1), (False, 2)])
def test_a_payment_whose_arguments_change_goes_to_a_person(same, paid, model, run, box, monkeypatch):
    monkeypatch.setattr(node_calls, "GRACE_SECONDS", 0.01)
    amounts, fail = itertools.count(100) if same else iter([100, *[101] * 9]), flaky()

    def node(state):
        receipt = pay.invoke({"amount": next(amounts)})
        fail()
        return {"notes": [receipt]}

    task = run(retried(node))
    [question] = box.client.questions()
    assert (task.state, question.kind, done) == ("needs_review", "diverged", [100])
    box.client.review(task.id, same=same, by="finance")
    assert (box.finish(task.id).result, len(done)) == ([f"Paid {done[-1]}."], paid)


@pytest.mark.parametrize("in_a_tool", [False, True])
def test_an_answer_goes_only_to_the_question_that_was_seen(in_a_tool, model, run, box):
    price = [40]

    def buy() -> list:
        """Buys it at today's price."""
        amount = price[0]
        return [amount, interrupt({"amount": amount})]

    task = run(chain(lambda state: {"notes": tool(buy).invoke({}) if in_a_tool else buy()}))
    price[0] = 400
    assert answer(box, task).state == "waiting_approval"
    assert box.client.approvals()[0].details == {"amount": 400}
    assert answer(box, task, approved=False).result == [400, False]


def test_a_question_that_is_never_the_same_goes_to_review(run, box):
    task = run(chain(lambda state: {"notes": [interrupt(str(uuid.uuid4()))]}))
    answer(box, task)
    assert (answer(box, task).state, box.client.questions()[0].kind) == ("needs_review", "unstable")


def test_a_safe_tools_result_stands_and_its_key_outlives_an_error(model, run, box):
    prices, keys, fail = itertools.count(40), [], flaky()

    @tool
    def quote() -> int:
        """Today's price."""
        keys.append(current_call().idempotency_key)
        fail()
        return next(prices)

    def node(state):
        amounts = [quote.invoke({}), quote.invoke({})]
        return {"notes": [pay.invoke({"amount": sum(amounts)}), interrupt("Go on?")]}

    assert answer(box, run(chain(node), idempotent=["quote"])).result == ["Paid 81.", True]
    assert (done, keys[0] == keys[1] != keys[2], len(keys)) == ([81], True, 3)


def test_a_thread_that_is_named_anew_does_not_begin_the_graph_again(model, app, box):
    graph = chain(lambda state: {"notes": [pay.invoke({"amount": 5})]}, lambda state: {"notes": [interrupt("Go on?")]})
    thread = "first"

    @app.task
    async def job(ctx):
        return await run_graph(ctx, graph, {"notes": []}, {"configurable": {"thread_id": thread}})

    task = box.run(job)
    thread = "second"
    assert answer(box, task).state == "needs_review"
    assert "another 'thread_id'" in box.client.questions()[0].message
    box.client.review(task.id, same=True, by="finance")
    assert (box.finish(task.id).result, done) == ({"notes": ["Paid 5.", True]}, [5])


def test_a_node_cannot_use_the_tasks_context(app, box):
    @app.task
    async def job(ctx):
        async def node(state):
            return {"notes": [bool(await ctx.approval("pay"))]}

        return await run_graph(ctx, chain(node, node), {"notes": []})

    assert "cannot use its task's context" in box.run(job).error


def test_what_an_answer_sends_holds_up_no_later_effect(model, app, box):
    @app.task
    async def job(ctx):
        async def decide(question):
            await ctx.effect("tell", done.append, question)
            return bool(await ctx.approval("send", question))

        nodes = [lambda state, n=n: {"notes": [interrupt(n)]} for n in "ABC"]
        return await run_graph(ctx, chain(*nodes), {"notes": []}, answer=decide)

    assert (allow(box, box.run(job), "B").result, done) == ({"notes": [False, True, False]}, ["A", "B", "C"])


def test_agents_that_are_tools_keep_apart_and_pay_once(model, talk, box, models):
    teller = create_agent(model, [pay, close])

    @tool
    async def delegate(job: str) -> str:
        """Has a teller do it."""
        return (await teller.ainvoke({"messages": [job]}))["messages"][-1].text

    def reply(request):
        job, results = request["messages"][0]["content"], results_in(request)
        if results:
            return f"{job}: {' '.join(results)}"
        if job == "Do it.":
            return [call("delegate", it, job=it) for it in "ABC"]
        return [call("pay", "p", amount=ord(job)), *[call("close", "c", account=job)] * (job != "A")]

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([delegate]))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    models.script = [reply] * 9
    task = allow(box, talk(builder.compile()), {"close": "C"})
    assert task.result == "Do it.: A: Paid 65. B: Paid 66. Rejected. C: Paid 67. Closed."
    assert (sorted(done, key=str), len(models.requests)) == ([65, 66, 67, "C"], 8)


@pytest.mark.parametrize("mode", [{}, {"interrupt_mode": "per_call"}])
def test_create_agents_approvals_are_ours(mode, model, talk, box, models):
    models.script = [[call("pay", "a", amount=5), call("pay", "b", amount=6)], "Done."]
    task = talk(create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True}, **mode)]))
    assert (len(box.client.approvals()), done) == (2, [])
    assert (allow(box, task, {"tool": "pay", "arguments": {"amount": 6}}).result, done) == ("Done.", [6])
    assert "A person rejected this call." in "".join(results_in(models.requests[-1]))


def test_a_tool_gets_its_state_and_its_command_is_stored(model, talk, box, models):
    @tool
    def note(text: str, runtime: ToolRuntime) -> Command:
        """Notes it."""
        done.append(len(runtime.state["messages"]))
        return Command(update={"messages": [ToolMessage(f"Noted {text}.", tool_call_id=runtime.tool_call_id)]})

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    models.script = [[call("note", "a", text="tea"), call("close", "b", account="A")], "Done."]
    task = talk(chain(think, ToolNode([note, close]), think, state=MessagesState))
    assert (answer(box, task).result, done) == ("Done.", [2, "A"])
    assert results_in(models.requests[-1]) == ["Noted tea.", "Closed."]


def test_sends_that_are_alike_are_each_paid_and_each_asked(model, run, box):
    builder = StateGraph(Notes).add_node("one", lambda n: {"notes": [pay.invoke({"amount": 5}), interrupt(n)]})
    task = run(builder.add_conditional_edges(START, lambda state: [Send("one", n) for n in (1, 2)]).compile())
    assert (allow(box, task, 2).result, done) == (["Paid 5.", False, "Paid 5.", True], [5, 5])


def test_the_functional_api_with_a_retry_and_structured_output(model, run, box, models):
    fail = flaky()

    @graph_task
    async def charge(amount):
        return await pay.ainvoke({"amount": amount})

    @entrypoint(checkpointer=InMemorySaver(), retry_policy=AGAIN)
    async def flow(state):
        address = await model.with_structured_output(Address).ainvoke("Where?")
        receipts = await asyncio.gather(charge(5), charge(6))
        fail()
        return {"notes": [*receipts, address.town, interrupt("Go on?")]}

    models.script = ['{"town": "Bern"}']
    assert (answer(box, run(flow)).result, sorted(done)) == (["Paid 5.", "Paid 6.", "Bern", True], [5, 6])


def test_calls_are_stored_under_a_config_a_loop_or_a_checkpointer_of_their_own(model, run, box):
    def paying(amount):
        apart = chain(lambda state: {"notes": [pay.invoke({"amount": amount})]}, checkpointer=InMemorySaver())

        def node(state):
            own = {"configurable": {"thread_id": str(uuid.uuid4())}}
            RunnableLambda(lambda it: pay.invoke(it)).invoke({"amount": 1}, own | {"metadata": {}})
            RunnableLambda(lambda it: apart.invoke(it)).invoke(state, own)
            return {"notes": [asyncio.run(pay.ainvoke({"amount": 2})), interrupt(amount)]}

        return node

    task = allow(box, run(chain(paying(5), paying(6))), 5)
    assert (task.result, done) == (["Paid 2.", True, "Paid 2.", False], [1, 5, 2, 1, 6, 2])


def test_a_reviewers_result_is_never_decoded(model, run, box):
    task = run(chain(lambda state: {"notes": [pay.invoke({"amount": 13})]}))
    box.client.review(task.id, happened=True, result={"(langchain)": {"encoding": "null", "value": ""}}, by="finance")
    assert "encoding" in box.finish(task.id).result[0]


def test_a_retry_by_hand_goes_on_from_the_failed_node_and_a_cancel_ends_the_question(model, run, box):
    fail = flaky(99)

    def node(state):
        receipt = pay.invoke({"amount": 6})
        fail()
        return {"notes": [interrupt(receipt)]}

    task = run(chain(lambda state: {"notes": [pay.invoke({"amount": 5})]}, node))
    assert task.state == "dead_letter"
    fail = flaky(0)
    box.client.retry(task.id)
    assert (box.finish(task.id).state, box.client.approvals()[0].details) == ("waiting_approval", "Paid 6.")
    box.client.cancel(task.id)
    assert (box.finish(task.id).state, box.client.approvals(), done) == ("cancelled", [], [5, 6])


@pytest.mark.parametrize(("input", "place"), [(None, {}), (Command(resume=True), {}), ({}, {"checkpoint_id": "1"})])
def test_another_tasks_graph_cannot_be_resumed(input, place, app, box):
    @app.task
    async def job(ctx):
        await run_graph(ctx, chain(lambda state: {}), input, {"configurable": {"thread_id": "t", **place}})

    assert "resumes a graph by itself" in box.run(job).error


@pytest.mark.timeout(CANCEL_SECONDS - 1, func_only=True)
def test_a_node_that_outlives_its_run_pays_nothing_and_ends_without_being_abandoned(model, app, box):
    ended = threading.Event()

    @app.task
    async def job(ctx):
        def node(state):
            box.client.cancel(ctx.task_id)
            try:
                pay.invoke({"amount": 5})
            finally:
                ended.set()

        await run_graph(ctx, chain(node), {"notes": []})

    assert (box.run(job).state, ended.wait(20), done) == ("cancelled", True, [])
