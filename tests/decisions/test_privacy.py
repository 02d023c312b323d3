import json

import pytest

from runlane.decisions import Ask, Noul
from runlane.schemas.redaction import redact
from tests.decisions.support import SAFE, Raw

SECRET = "a1B2" * 8


@pytest.mark.parametrize(
    "state",
    [
        *({key: SECRET} for key in ("password", "X-Api-Key", "accessToken", "client_secret", "Authorization", "密码")),
        {"deep": [{"credentials": {"user": SECRET}}]},
        {f"sk-{SECRET}": "as a key"},
        *(f"see {prefix}{SECRET} here" for prefix in ("sk-", "ghp_", "xoxb-", "Bearer ", "DB_PASSWORD=", "password: ")),
        f"我的密钥是sk-{SECRET}",
        f"Authorization: Basic {SECRET}",
        f"postgresql://app:{SECRET}@db/orders",
        f"eyJhbGciOiJIUzI1NiJ9.{SECRET}.sig",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}",
        json.dumps({"password": f"two words {SECRET}"}),
        {"orders": [{"Customer": {"Email": SECRET}}]},
        f"login failed, email={SECRET}",
    ],
)
def test_declared_fields_and_likely_secrets_are_redacted(state):
    redacted = json.dumps(redact(state, ("customer.email",)))
    assert SECRET not in redacted
    assert "[redacted]" in redacted


def test_ordinary_text_is_left_alone():
    state = {
        "max_tokens": 5,
        "shop": {"email": "a"},
        "note": "Reset my password for task-1234567890123456789, bearer bonds, order 4111111111111112, 明天下雨吗",
    }
    assert redact(state, ("customer.email",)) == state
    assert redact("card 4111 1111 1111 1111.") == "card [redacted]."


@pytest.mark.parametrize("unit", ["eyJ", "sk-", "://a", "-----BEGIN ", 'token="\\', "4", "bearer ", "a"])
def test_a_state_of_near_misses_at_the_size_limit_is_still_redacted(unit):
    assert SECRET not in redact(unit * (2**18 // len(unit)) + f"\n sk-{SECRET}")


async def test_no_secret_leaves_and_no_text_is_recorded(point, endpoint, sink, caplog, monkeypatch):
    monkeypatch.setenv("JEV_KEY", SECRET)
    endpoint.reply = lambda body: Raw(json.dumps(body).encode(), 422)
    decider = await point({"api_key_env": "JEV_KEY"}, redact=["email"])
    state = {"email": "a@example.com", "note": "confidential", "token": SECRET}
    await decider.decide("p", SAFE, state, baseline="confidential")
    await decider.decide("p", SAFE, {"confidential": object()}, baseline=True)
    assert endpoint.requests[0]["state"] == {"email": "[redacted]", "note": "confidential", "token": "[redacted]"}
    assert endpoint.heads[0]["authorization"] == f"Bearer {SECRET}"
    kept = repr(sink.records) + caplog.text
    assert (len(sink.records[0].input_digest), "confidential" in kept, SECRET in kept) == (64, False, False)
    assert not sink.examples


async def test_inputs_are_kept_on_request_but_never_beside_a_secrets_screen(point, sink):
    decider = await point(keep_inputs=True)
    kept = await decider.decide("p", SAFE, {"note": "n", "token": SECRET}, baseline=True)
    screen = Noul("Does it hold a credential?", screens_secrets=True)
    await decider.decide_many("p", {"safe": Ask(SAFE, True), "leak": Ask(screen, False)}, "other")
    assert [(it.decision_id, it.state) for it in sink.examples] == [(kept.id, {"note": "n", "token": "[redacted]"})]


async def test_a_state_follows_no_redirect_and_no_proxy(point, endpoint, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", endpoint.url)
    monkeypatch.setenv("http_proxy", endpoint.url)
    monkeypatch.setenv("no_proxy", "")
    endpoint.reply = Raw(status=307, headers=f"Location: {endpoint.url}/elsewhere\r\n")
    assert (await (await point()).decide("p", SAFE, "x", baseline=True)).reason == "unavailable"
    assert [head["request"] for head in endpoint.heads] == ["POST /v1/systemone HTTP/1.1"]
