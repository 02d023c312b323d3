"""The `agents` section, and the workers that serve it."""

import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest

from runlane import Budget, Context, InvalidInput
from runlane.agents import doctor, extra
from runlane.agents.specs import McpServer
from runlane.ledger.connections.database import Database
from tests.agents import tools
from tests.agents.support import DEAR, call, complete, results_in, text_of
from tests.scheduler.support import catch_up

pytestmark = pytest.mark.agents


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ({"route": "caht"}, "route is 'caht', which is not under routes. Did you mean 'chat'?"),
        ({"tools": ["shop.tools.refund"]}, "must be module:function"),
        ({"tools": ["a:refund", "b:refund"]}, "a second tool named 'refund'"),
        ({"tools": ["a:refund"], "approve": ["a:refund"]}, "no function under tools. Did you mean 'refund'?"),
        ({"effects": ["pay"]}, "no function under tools"),
        ({"aprove": []}, "Did you mean 'approve'?"),
        ({"check_answer": "no"}, "must be True or False"),
        ({"approve": {"pay": {"approvers": []}}}, "approvers is empty"),
        ({"approve": [{"pay": {"approvers": ["a"], "quorum": 2}}]}, "is 2, but only 1 may approve"),
        ({"approve": {"pay": {"expire": "1h"}}}, "Did you mean 'expires'?"),
        ({"timeouts": {"pay": "1m"}}, "timeouts names 'pay', which is no function"),
        ({"temperature": 3}, "must be a number from 0 to 2"),
        ({"output_schema": {"type": "objet"}}, "output_schema.type is not valid in a JSON Schema"),
        ({"output_schema": {"type": "object", "$ref": "other.json"}}, "only to its own $defs"),
        ({"mcp": {"till": {"command": ["a"], "tools": ["pay"]}}, "approve": ["pya"]}, "Did you mean 'pay'?"),
        ({"mcp": {"till": {"command": ["a"], "env": {"TILL_KEY": "hunter2"}}}}, "looks like a secret"),
        ({"mcp": {"till": {"command": ["a"], "env": {"DB": "postgres://me:hunter2@db"}}}}, "looks like a secret"),
        ({"mcp": {"till": {"command": ["a"], "env": ["KEY=hunter2"]}}}, "not the key itself"),
        ({"mcp": {"till": {"command": ["a"], "env": {"A": "$TILL_KEY"}}}}, "as in ${CRM_KEY}"),
        ({"mcp": {"crm": {"url": "http://127.0.0.1/", "headers": {"Authorization": "Basic hunter2"}}}}, "a secret"),
        ({"mcp": {"crm": {"url": "http://127.0.0.1/", "headers": "X-Key: hunter2"}}}, "must map names to values"),
        ({"mcp": {"till": {}}}, "needs either a command or a url"),
        ({"mcp": {"till": {"url": "http://me:secret@127.0.0.1/"}}}, "may carry no credentials"),
    ],
)
def test_a_faulty_agent_is_refused(bench, agent, words):
    bench.declare(name="sound")
    with pytest.raises(InvalidInput) as refusal:
        bench.apply(agents={"support": {"route": "chat"} | agent})
    assert words in str(refusal.value)
    assert "'support'" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_model_that_an_agent_could_not_call_is_refused_also_when_only_the_model_changes(bench):
    bench.declare()
    url = bench.models.url
    for model, words in [
        ({"provider": "gemini"}, "provider must be openai, .*google"),
        ({"url": url, "reasoning": "hihg"}, "Did you mean 'high'"),
        ({"provider": "litellm"}, "url is missing"),
        ({"provider": "xai", "url": url}, "url cannot be given"),
    ]:
        with pytest.raises(InvalidInput, match=f"models entry 'first': .*{words}"):
            bench.apply(models={"first": model})
        bench.apply(models={"for_ones_own_code": model})
    with pytest.raises(InvalidInput, match="Did you mean 'anthropic'"):
        bench.apply(models={"for_ones_own_code": {"provider": "Antropic"}})


def test_a_servers_settings_may_be_written_out_if_they_are_no_secret():
    plain = {"MAX_TOKENS": 4000, "USE_AUTH": False, "DB": "postgres://me:${PASSWORD}@db", "API_KEY": "Bearer ${KEY}"}
    assert McpServer.parse({"command": ["a"], "env": plain}).env == plain | {"MAX_TOKENS": "4000", "USE_AUTH": "false"}


def test_agents_are_created_updated_and_pruned_and_keep_their_route(bench):
    def action(changes):
        return [change.action for change in changes if change.section == "agents"]

    assert [action(bench.declare(max_calls=n)) for n in (5, 5, 6)] == [["create"], ["unchanged"], ["update"]]
    with pytest.raises(InvalidInput, match="'support', which is stored: route is 'chat'"):
        bench.apply(routes={}, prune=True)
    assert action(bench.apply(agents={}, routes={}, prune=True)) == ["remove"]
    assert bench.ask().state == "queued"


def test_a_tool_asks_its_own_approvers_until_it_expires(bench, client, lane, models):
    bench.declare("refund", approve={"refund": {"approvers": ["lead-1", "lead-2"], "quorum": 2, "expires": "4h"}})
    task = bench.ask(call("refund", order=7, amount=1), call("refund", order=8, amount=1), "One of two.")
    [first] = client.approvals()
    with pytest.raises(InvalidInput, match="may not answer"):
        client.approve(first.id, by="someone-else")
    assert [client.approve(first.id, by=by).status for by in ("lead-1", "lead-2")] == ["pending", "approved"]
    assert bench.finish(task).state == "waiting_approval"
    lane.advance(4 * 3600 + 1)
    assert bench.finish(task).result == complete("One of two.")
    assert (tools.calls, "Nobody answered in time" in results_in(models.requests[-1])[1]) == ([("refund", 7, 1)], True)


def test_the_chats_own_user_may_approve_only_where_the_file_says_so(bench, client):
    bench.declare("refund", "lookup", approve=["lookup", {"refund": {"user": True}}])
    task = bench.ask([call("refund", "a", order=7, amount=1), call("lookup", "b", order=7)], "Done.", created_by="u1")
    asked = {approval.name: approval for approval in client.approvals()}
    for tool, refused, allowed in ("refund", "u2", "u1"), ("lookup", "u1", "u2"):
        with pytest.raises(InvalidInput):
            client.approve(asked[tool].id, by=refused)
        client.approve(asked[tool].id, by=allowed)
    assert bench.finish(task).result == complete("Done.")


def test_a_file_gives_the_temperature_the_form_of_the_answer_and_a_tools_timeout(bench, models):
    form = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    bench.declare("slow", read_only=["slow"], timeouts={"slow": 0.01}, temperature=0, output_schema=form)
    answers = call("final_result", total="many"), call("final_result", total=3)
    assert bench.ask(call("slow", name="a", after="never"), *answers).result == complete({"total": 3})
    assert [request["temperature"] for request in models.requests] == [0, 0, 0]
    assert "Timed out" in results_in(models.requests[1])[0]


def test_each_task_gets_its_agents_budget_and_no_enqueue_can_raise_that(bench, models):
    bench.declare("lookup", budget={"tokens": 2 * DEAR, "cost": 0.5})
    for own, calls in (None, 2), (Budget(tokens=10**6, tool_calls=9), 2), (Budget(tokens=DEAR), 1):
        models.reset()
        models.tokens_per_call = DEAR
        task = bench.ask(*(call("lookup", order=order) for order in range(3)), budget=own)
        assert (task.state, "BudgetExceeded" in task.error, len(models.requests)) == ("failed", True, calls)


def test_a_scheduled_agent_and_its_check_are_told_the_slot_however_late_it_runs(bench, client, lane, models):
    bench.declare("lookup")
    start, end = datetime(2026, 3, 29, tzinfo=UTC), datetime(2026, 3, 30, tzinfo=UTC)
    when = {"cron": "0 8 * * *", "timezone": "Europe/Berlin", "start": start, "end": end}
    client.set_schedule("digest", "support", args={"prompt": "Summarise yesterday."}, catch_up=True, **when)
    models.script += [call("lookup", order=7), "Quiet."]
    catch_up(lane)
    bench.drain()
    for request in (models.requests[0], models.checks[0]):
        told = text_of(request, "user")
        assert "schedule 'digest' for Sunday 2026-03-29T08:00:00+02:00, in the time zone Europe/Berlin" in told
        assert "from Saturday 2026-03-28T08:00:00+01:00 up to Sunday 2026-03-29T08:00:00+02:00" in told
    bench.ask("Hello.")
    assert text_of(models.requests[-1], "user") == "Refund order 7."


def test_doctor_finds_a_missing_tool(bench, url):
    for name, tool in ("sound", "lookup"), ("module", "nope:nope"), ("function", "lokup"):
        bench.declare(tool, name=name)
    with closing(Database(lambda: url)) as database:
        function, module, sound = doctor.examine(database)
    assert (function[:2], function[2].endswith("Did you mean 'lookup'?")) == (("agent function", "failed"), True)
    assert (module[1], "needs the module 'nope'" in module[2], sound[1]) == ("failed", True, "ok")


def test_an_apps_own_task_of_the_same_name_wins(bench, app):
    @app.task
    async def support(ctx: Context, prompt: str, user: str | None):
        return "from the app"

    bench.declare()
    assert bench.ask().result == "from the app"


def test_a_worker_without_the_extra_says_what_to_do_and_leaves_the_task_to_others(bench, monkeypatch, caplog):
    monkeypatch.setattr(extra, "find_spec", lambda name: None)
    bench.declare()
    task = bench.ask()
    assert task.state == "queued"
    assert "runlane[agents]" in str(bench.client.why(task.id))
    assert caplog.messages.count(extra.MISSING) == 1


def test_nothing_loads_pydantic_ai_until_asked_and_its_absence_is_one_sentence(tmp_path):
    program = """
import sys, runlane.agents, runlane.platform.app
from runlane.cli import main
assert "pydantic_ai" not in sys.modules
sys.modules["pydantic_ai"] = None
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "worker"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, " ".join(done.stderr.split())) == (1, extra.MISSING)
