"""Applying for a team: several files, variables and defaults, the right ledger, drift, pruning and warnings."""

import json

import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from runlane import Client, Conflict, InvalidInput
from runlane.cli import cli
from runlane.platform import applyfile
from runlane.platform.yamlfile import Document
from tests.docs.blocks import BLOCKS

RULE = "{id: %s, events: task.dead_letter, url: 'https://example.com', secret_env: KEY}"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return name

    return write


@pytest.fixture
def run(url):
    return lambda *words: CliRunner().invoke(cli, words, env={"RUNLANE_DATABASE_URL": url})


def refusal(*paths):
    with pytest.raises(InvalidInput) as caught:
        applyfile.read(*paths)
    return str(caught.value)


def daily(*ids, **keys):
    return "schedules: " + json.dumps([{"id": id, "task": "job", "cron": "@daily", **keys} for id in ids]) + "\n"


def test_files_are_joined_and_each_files_defaults_stay_in_it(write):
    write("jobs/a.yaml", daily("a") + "defaults: {schedules: {timezone: Asia/Tokyo}}\ntenants: {acme: {}}")
    write("jobs/b.yml", daily("b", overlap="queue") + "tenants: {globex: {}}")
    for ignored in ("jobs/notes.txt", "jobs/.hidden.yaml", "jobs/runlane.schema.json", "jobs/staging/c.yaml"):
        write(ignored, "[")
    shared = write("shared.yaml", "defaults: {schedules: {timezone: Europe/Paris, overlap: skip}}")
    file = applyfile.read(shared, "jobs", "jobs/a.yaml")

    assert [(it.timezone, it.overlap) for it in file.schedules] == [("Asia/Tokyo", "skip"), ("Europe/Paris", "queue")]
    assert list(file.tenants) == ["acme", "globex"]


def test_a_fault_among_several_files_is_told_once_where_it_was_written(write):
    first = write("a.yaml", daily("a", "b") + "tenants: {acme: {}}\nledger: one")

    def beside(text):
        return refusal(first, write("b.yaml", f"# second\n{text}"))

    assert beside(daily("a")).startswith("b.yaml, line 2, schedules entry 'a': Duplicate id")
    assert beside("tenants: {acme: {}}").startswith(
        "b.yaml, line 2, tenants entry 'acme': the entry is also given in a."
    )
    assert beside("ledger: two").startswith("b.yaml, line 2: ledger is also given in a.yaml.")
    assert "defaults go under " in beside("defaults: {timezone: UTC}")
    [line] = beside("defaults: {schedules: {timezone: Mars}}").splitlines()
    assert line.startswith("b.yaml, line 2, defaults entry 'schedules': timezone 'Mars'")


def test_a_variable_is_filled_in_as_one_value_and_must_be_set(write, monkeypatch):
    text = """
tenants:
  ${TENANT}:
    max_running: ${MOST:-5}
schedules:
  - {id: a, task: job, every: 1h, tenant: "${TENANT}", args: {note: "${NOTE}", kept: "$${HOME} $HOME"}}
"""
    monkeypatch.setenv("NOTE", '"}\nretention: 1s')
    monkeypatch.setenv("TENANT", "acme")
    file = applyfile.read(path := write("a.yaml", text))
    assert (file.tenants["acme"].max_running, file.schedules[0].tenant, file.retention) == (5, "acme", None)
    assert file.schedules[0].args == {"note": '"}\nretention: 1s', "kept": "${HOME} $HOME"}

    assert "needs quotes" in refusal(write("b.yaml", text.replace('"${TENANT}"', "${TENANT}")))
    assert "is written ${NAME} or" in refusal(write("b.yaml", text.replace("MOST:-", "MOST-")))
    monkeypatch.setenv("TENANT", "")
    assert "line 3: The environment variable TENANT is empty." in refusal(path)
    monkeypatch.delenv("TENANT")
    assert "TENANT is not set." in refusal(path)


@pytest.mark.parametrize(
    ("name", "value", "use"),
    [
        ("STRIPE_KEY", "hunter2", 'args: {a: "${STRIPE_KEY}"}'),
        ("DB_PASSWORD", "", 'args_env: {a: "${DB_PASSWORD}"}'),
        ("X", "hunter2", 'args: {password: "${X}"}'),
        ("X", "hunter2", 'args: {env: ["--password=${X}"]}'),
        ("X", "hunter2", 'description: "postgres://app:${X}@db"'),
        ("X", "postgres://app:hunter2@db", 'args: {a: "${X}"}'),
    ],
)
def test_a_likely_secret_is_never_filled_in(write, monkeypatch, name, value, use):
    monkeypatch.setenv(name, value)
    told = refusal(write("a.yaml", f"schedules: [{{id: a, task: job, every: 1h, {use}}}]"))

    assert f"{name} looks like a secret" in told
    assert "hunter2" not in told


def test_an_alias_carries_no_variable_to_or_from_the_workers_keys(write, monkeypatch):
    monkeypatch.setenv("X", "filled")
    tasks = "tasks:\n  a: &a {command: [a, &word '${X}'], env: &env {A: '${X}'}}\n  b: {%s}"
    file = applyfile.read(write("a.yaml", tasks % "<<: *a, env: {<<: *env, args: '${X}'}"))
    assert (file.tasks["b"].command, file.tasks["b"].env) == (["a", "filled"], {"A": "${X}", "args": "${X}"})

    assert "*word has a variable" in refusal(write("a.yaml", tasks % "command: [b], env: {B: *word}"))


@pytest.mark.feature
def test_a_variable_that_is_the_workers_stays_out_of_the_ledger(write, monkeypatch):
    monkeypatch.setenv("KEY", "a secret")
    monkeypatch.setenv("HOST", "example.com")
    server = "{url: 'https://${HOST}', headers: {X-Key: '${KEY}'}}"
    file = applyfile.read(write("a.yaml", f"agents:\n  a: {{route: r, instructions: Help., mcp: {{shell: {server}}}}}"))

    [server] = file.agents["a"].mcp.values()
    assert (server.url, server.headers) == ("https://example.com", {"X-Key": "${KEY}"})


def test_a_number_in_args_that_would_lose_its_spelling_must_be_quoted(write):
    entry = "schedules:\n- {id: a, task: job, every: 1h, budget: {cost: 0.10}, args: {v: [%s]}}"
    lines = refusal(write("a.yaml", entry % "1.10, 0755, 00123456, +4915112345678")).splitlines()

    assert [line.partition("Quote it, as ")[2] for line in lines] == [
        '"1.10", or write 1.1.',
        '"0755", or write 755.',
        '"00123456", or write 123456.',
        '"+4915112345678", or write 4915112345678.',
    ]
    file = applyfile.read(write("a.yaml", entry % '"1.10", 1.0, -3, 1e-5'))
    assert file.schedules[0].args == {"v": ["1.10", 1.0, -3, 1e-5]}


@pytest.mark.parametrize(
    ("key", "meant"),
    [("enabled", "paused"), ("suspend", "paused"), ("tz", "timezone"), ("concurrencyPolicy", "overlap")],
)
def test_another_schedulers_key_is_answered_with_ours(write, key, meant):
    assert f"is not known. Write `{meant}" in refusal(write("a.yaml", daily("a", **{key: "x"})))


def test_a_time_with_no_offset_is_read_in_the_schedules_zone(write):
    text = daily("a", start="2027-02-01", end="2027-07-01") + "defaults: {schedules: {timezone: Europe/Berlin}}"
    [schedule] = applyfile.read(write("a.yaml", text)).schedules

    assert (f"{schedule.start:%F %T%z}", f"{schedule.end:%F %T}") == ("2027-01-31 23:00:00+0000", "2027-07-01 21:59:59")


def test_an_empty_url_is_an_error_and_no_wish_for_the_embedded_database(write, tmp_path):
    words = ["apply", write("a.yaml", daily("a"))]
    result = CliRunner().invoke(cli, words, env={"RUNLANE_DATABASE_URL": ""})

    assert str(result.exception).startswith("RUNLANE_DATABASE_URL is empty.")
    assert not (tmp_path / ".runlane").exists()
    with pytest.raises(InvalidInput, match="url is empty"):
        Client("")


def test_a_file_goes_only_to_its_own_ledger_and_a_check_tells_of_drift(client, write, run):
    path = write("a.yaml", "ledger: production\n" + daily("a"))
    assert "has no name. Nothing was stored. If it is the right one" in str(run("apply", path).exception)
    run("migrate", "--name", "staging")
    assert "is for the ledger 'production', and this ledger is 'staging'" in str(run("apply", path).exception)

    run("migrate", "--name", "production")
    assert (run("apply", path, "--check").exit_code, client.schedules()) == (3, [])
    assert run("apply", path).output.startswith("In the ledger 'production', the database '")
    assert run("apply", path, "--check").exit_code == 0
    assert [change.ledger for change in client.apply([path])] == ["production"]
    client.set_schedule("a", "job", cron="@hourly")
    assert run("apply", path, "--check").exit_code == 3


def test_a_change_names_its_ledger_and_the_variables_that_it_stores(client, write, run, monkeypatch):
    monkeypatch.setenv("TEAM", "ops")
    run("migrate", "--name", "production")
    filled, named = run("apply", write("a.yaml", daily("a", owner="${TEAM}")), "--json").stderr.splitlines()
    assert filled == "Filled in from the environment, to be stored and shown: TEAM."
    assert named.startswith("In the ledger 'production', the database '")

    for words in ("enqueue job", "schedules pause a", "schedules remove a", "sessions pause s"):
        done = run(*words.split())
        assert (done.exit_code, done.stderr, named in done.stdout) == (0, f"{named}\n", False)
    assert not run("schedules", "list").stderr


def test_apply_says_each_schedule_in_words_and_what_it_runs_now(client, write, run):
    past = {"every": "1 day", "start": "2020-01-01 09:00", "timezone": "Asia/Tokyo", "catch_up": True}
    entries = [
        {"id": "weekly", "cron": "0 8 * * mon", "timezone": "Asia/Tokyo", "start": "2100-01-01"},
        {"id": "patrol", "every": "90m"},
        {"id": "billing", **past, "misfire": "run_all", "max_catch_up": 1200},
        {"id": "resting", **past, "paused": True},
    ]
    path = write("a.json", json.dumps({"defaults": {"schedules": {"task": "job"}}, "schedules": entries}))
    shown = run("apply", path).output

    assert "At 08:00 on Monday, from Fri 01 Jan 2100 00:00:00 JST, in Asia/Tokyo: 0 times in the next year." in shown
    assert "next: Mon 04 Jan 2100 08:00:00 JST, Mon 11 Jan" in shown
    assert "Every day, counted from Wed 01 Jan 2020 09:00:00 JST, in Asia/Tokyo: 365 times in the next year." in shown
    assert "of patrol and 1,20" in shown.splitlines()[-1]
    assert run("apply", path).output.endswith("4 unchanged.\nApplying runs nothing now.\n")


def test_pruning_asks_and_removes_only_what_came_from_the_same_files(client, sql, write, run):
    def team(name, *ids):
        rules, tenants = ", ".join(RULE % id for id in ids), json.dumps({id: {} for id in ids})
        return write(f"{name}/runlane.yaml", f"{daily(*ids)}notify: [{rules}]\ntenants: {tenants}")

    def left():
        tables = "id FROM runlane.notify_rule", "tenant FROM runlane.tenant_policy"
        [same] = {tuple(it.id for it in client.schedules())} | {
            sum(sql(f"SELECT {it} ORDER BY 1"), ()) for it in tables
        }
        return same

    client.apply(team("billing", "b1", "b2"))
    client.apply(team("ops", "o1"))
    asked = run("apply", team("billing", "b1"), "--prune").exception
    assert isinstance(asked, Conflict)
    assert "- schedules: b2" in str(asked)
    assert left() == ("b1", "b2", "o1")

    run("apply", "billing/runlane.yaml", "--prune", "--yes")
    assert left() == ("b1", "o1")

    taken = client.apply(team("ops", "o1", "b1"))
    assert sum("billing/runlane.yaml, and now belongs to" in (change.note or "") for change in taken) == 3
    assert client.apply(team("billing"), prune=True) == []


def test_a_source_outlives_a_move_and_a_directory_covers_its_deleted_files(client, write, tmp_path):
    def pruned(path):
        return [change.id for change in client.apply(path, prune=True) if change.action == "remove"]

    client.apply(write("old.yaml", "source: ops\n" + daily("a", "b")))
    assert pruned(write("new.yaml", "source: ops\n" + daily("a"))) == ["b"]

    for checkout in ("ci", "laptop"):
        write(f"{checkout}/app/.git/HEAD", "")
        write(f"{checkout}/app/jobs/kept.yaml", daily("kept"))
    write("ci/app/jobs/gone.yaml", daily("gone"))
    client.apply("ci/app/jobs")
    assert pruned("laptop/app/jobs/kept.yaml") == []
    assert pruned("laptop/app/jobs") == ["gone"]

    for team, origin in (("billing", "git@example.com:acme/billing.git"), ("ops", "https://example.com/acme/ops/")):
        write("workspace/.git/config", f'[core]\n\tbare = false\n[remote "origin"]\n\turl = {origin}\n')
        assert pruned(write("workspace/runlane.yaml", daily(team))) == []
    write("ops/.git/HEAD", "")
    assert pruned(write("ops/runlane.yaml", daily())) == ["ops"]


def test_a_file_prunes_nothing_of_one_at_the_same_path_on_another_machine(client, write, monkeypatch, tmp_path):
    def deploy(machine, text, path="app/runlane.yaml"):
        monkeypatch.setattr("socket.gethostname", lambda: machine)
        write("app/runlane.yaml", text)
        return {it.id: (it.action, it.note) for it in client.apply(path, prune=True)}

    deploy("billing-1", daily("b1", "b2"))
    assert deploy("billing-2", daily("b1", "b2")) == dict.fromkeys(["b1", "b2"], ("unchanged", None))
    for path in "app/runlane.yaml", "app":
        with pytest.raises(InvalidInput, match=r"is from billing-2:.*Give your file a `source`"):
            deploy("ops-1", daily("o1"), path)
    assert list(deploy("ops-1", "source: ops\n" + daily("o1"))) == ["o1"]
    deploy("billing-3", f"source: billing-2:{tmp_path}/app/runlane.yaml\n" + daily("b1"))
    assert [it.id for it in client.schedules()] == ["b1", "o1"]


def test_entries_with_no_source_are_pruned_only_once_a_file_has_listed_them(client, sql, write):
    client.apply(write("a.yaml", daily("a", "b") + "tenants: {a: {}, b: {}}"))
    sql("UPDATE runlane.schedule SET source = NULL; DELETE FROM runlane.applied")  # as revision 0010 left them

    kept = client.apply(write("a.yaml", daily("a") + "tenants: {a: {}}"), prune=True)
    assert [(it.id, it.action) for it in kept] == [("a", "unchanged")] * 2
    gone = client.apply(write("a.yaml", daily() + "tenants: {}"), prune=True)
    assert [(it.id, it.action) for it in gone] == [("a", "remove")] * 2


def test_names_and_arguments_that_no_worker_knows_get_a_warning(app, box, write):
    @app.task
    def echo(ctx, text: str, times: int = 1):
        return text * times

    box.run("echo", {"text": "a worker has served it"})
    entries = {
        "fine": ("echo", {"text": "a", "times": "2"}),
        "typo": ("ecoh", {}),
        "misnamed": ("echo", {"txet": "a"}),
        "mistyped": ("echo", {"text": 1.5}),
    }
    schedules = [{"id": id, "task": task, "args": args, "cron": "@daily"} for id, (task, args) in entries.items()]
    schedules.append({**schedules[0], "id": "secret", "args": {}, "args_env": {"text": "A", "times": "B", "x": "C"}})
    filters = "tasks: [echo, eco], schedules: [fine, fin], tenants: [default, acme]"
    text = f"schedules: {json.dumps(schedules)}\nnotify: [{RULE % f'rule, {filters}'}]"
    notes = {change.id: change.note for change in box.client.apply(write("a.yaml", text))}

    assert notes.pop("rule").startswith(
        "Warning: No worker has a task 'eco'. Did you mean 'echo'? There is no schedule 'fin'. Did you mean 'fine'? "
        "There is no tenant 'acme'. "
    )
    assert notes == {
        "fine": None,
        "secret": "Warning: Task 'echo' takes no argument 'x'.",
        "typo": "Warning: No worker has a task 'ecoh'. Did you mean 'echo'?",
        "misnamed": "Warning: Task 'echo' needs the argument 'text'. "
        "Task 'echo' takes no argument 'txet'. Did you mean 'text'?",
        "mistyped": "Warning: Task 'echo' takes 'text' as str, not float.",
    }


@pytest.mark.feature
def test_the_json_schema_takes_the_manuals_files_and_marks_a_wrong_key():
    schema = json.loads(CliRunner().invoke(cli, ["apply", "--json-schema"]).stdout)
    Draft202012Validator.check_schema(schema)
    validator, checked = Draft202012Validator(schema), 0
    for block in BLOCKS:
        if block.text.partition(":")[0] in applyfile.ApplyFile.model_fields:
            (document := Document()).load(block.text.encode())
            validator.validate(document.root)
            checked += 1

    assert checked > 10
    assert validator.is_valid({"schedules": [{"priority": "${P}", "every": 90, "grace": "5m", "after": "a"}]})
    for wrong in ({"timezon": "UTC"}, {"misfire": "never"}):
        assert not validator.is_valid({"schedules": [wrong]})
        assert not validator.is_valid({"defaults": {"schedules": wrong}})
