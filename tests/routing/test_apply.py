import json
import subprocess
import sys

import pytest

from runlane import InvalidInput
from runlane.platform import applyfile
from tests.routing.support import BRANCHES, CHAT, chat, fixed

URL = "http://127.0.0.1:8200/v1"
KEY = "sk-madeUpForThisTest0123456789"
EXAMPLE = """
decisions:
  providers:
    jev: {kind: systemone, url: "http://127.0.0.1:8100", api_key_env: JEV_API_KEY}
  points:
    difficulty: {provider: jev, mode: enforce, on_error: open}
models:
  small: {url: "http://127.0.0.1:8200/v1", name: qwen-7b, context: 32000, price: {input: 0.1, output: 0.3}}
  large: {url: "https://llm.example.com/v1", name: big-1, api_key_env: LARGE_KEY}
routes:
  chat: {strategy: difficulty, point: difficulty, regular: [small], primary: [large]}
  steady: {strategy: fixed, models: [large, small]}
"""


def test_a_file_applies_once_and_takes_effect_at_once(client, tmp_path):
    (path := tmp_path / "runlane.yaml").write_text(EXAMPLE)
    assert {change.action for change in client.apply(path, dry_run=True)} == {"create"}
    with pytest.raises(InvalidInput, match="runlane apply"):
        client.route("steady", chat(), repr)
    assert len(client.apply(path)) == 5
    assert {change.action for change in client.apply(path)} == {"unchanged"}
    assert client.route("steady", chat(), lambda model: model.name) == "big-1"

    path.write_text(EXAMPLE.replace("big-1", "big-2"))
    assert [(it.id, it.differences) for it in client.apply(path) if it.differences] == [
        ("large", {"name": ("big-1", "big-2")})
    ]
    assert client.route("steady", chat(), lambda model: model.name) == "big-2"


@pytest.mark.parametrize(
    ("section", "entry", "complaint"),
    [
        ("routes", {"strategy": "dificulty"}, "strategy must be .* Did you mean 'difficulty'"),
        ("routes", CHAT | {"regular": []}, "regular is empty"),
        ("routes", CHAT | {"models": ["small"]}, "models does not apply"),
        ("routes", {"strategy": "difficulty", "regular": ["a"]}, "primary is required"),
        ("routes", fixed("a", "a"), "models lists 'a' twice"),
        ("routes", BRANCHES | {"default": "others"}, "default is 'others'.*Did you mean 'other'"),
        ("routes", BRANCHES | {"branches": {"other": {"description": "x", "regular": []}}}, "other.regular is empty"),
        ("models", {"url": URL, "api_key": KEY}, "api_key is never written"),
        ("models", {"url": URL, "api_key_env": KEY}, "api_key_env must be the name"),
        ("models", {"url": f"{URL}?key={KEY}"}, "url may carry no credentials"),
        ("models", {"url": f"http://me:{KEY}@127.0.0.1/v1"}, "url may carry no credentials"),
        ("models", {"name": "a"}, "url is missing"),
        ("models", {"url": URL, "price": {"input": 1}}, "price.output is missing"),
        ("models", {"url": URL, "free": True, "price": {"input": 1, "output": 1}}, "price is above zero"),
    ],
)
def test_a_bad_entry_is_refused_with_its_field_and_no_key_is_repeated(section, entry, complaint):
    with pytest.raises(InvalidInput, match=f"{section} entry 'it': .*{complaint}") as refused:
        applyfile.parse(json.dumps({section: {"it": entry}}).encode(), "runlane.json")
    assert KEY not in str(refused.value)


def test_no_route_is_left_with_a_model_or_point_that_it_cannot_use(setup, sql):
    setup.declare()
    before = sql("SELECT runlane.routing_stamp()")
    closed = {"providers": {"r": {"kind": "rules"}}, "points": {"hard": {"on_error": "closed"}}}
    for file, complaint in [
        ({"routes": {"it": CHAT | {"primary": ["larg"]}}}, "'it': primary names 'larg'.*Did you mean 'large'"),
        ({"routes": {"it": CHAT | {"point": "herd"}}}, "'it': point is 'herd'.*Did you mean 'hard'"),
        ({"routes": {"it": {"strategy": "free_first", "free": ["tiny"]}}}, "free names 'tiny', which is not marked"),
        ({"models": {}, "prune": True}, "'chat', which is stored: regular names 'small'"),
        ({"decisions": {}, "prune": True}, "which is stored: point is 'hard'"),
        ({"decisions": closed}, "on_error must be open"),
    ]:
        for dry_run in (True, False):
            with pytest.raises(InvalidInput, match=complaint):
                setup.apply(**file, dry_run=dry_run, tenants={"acme": {"max_running": 1}})
    assert (sql("SELECT runlane.routing_stamp()"), sql("SELECT * FROM runlane.tenant_policy")) == (before, [])


def test_a_route_that_is_pruned_and_declared_again_never_repeats_a_version(setup):
    setup.declare()
    first = setup.route()
    assert {change.action for change in setup.apply(routes={}, models={}, prune=True)} == {"remove"}
    with pytest.raises(InvalidInput, match="no route 'chat'"):
        setup.route()
    setup.declare()
    assert setup.route().route_version > first.route_version


def test_importing_runlane_loads_no_router_model_or_http_code():
    unwanted = ["runlane.routing.router", "runlane.routing.specs", "httpx2", "http.client", "numpy", "onnxruntime"]
    script = f"import sys, runlane; print([name for name in {unwanted} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
