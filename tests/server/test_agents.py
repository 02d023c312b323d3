"""Chat turns with a declared agent, on scripted models."""

from tests.agents.conftest import bench, models, scripted_server  # noqa: F401
from tests.agents.support import text_of
from tests.server.support import events, ok


def test_an_agent_loads_only_the_history_of_the_calling_account(as_, bench):  # noqa: F811
    def turn(caller, prompt, **headers):
        body = {"name": "support", "prompt": prompt}
        return caller.post("/sessions/s/messages?wait=0", json=body, headers={"Idempotency-Key": prompt, **headers})

    first, second = as_("service", name="first"), as_("service", name="second")
    bench.declare()
    bench.models.script += ["Noted.", "It is 7.", "I do not know.", "There is nothing."]
    ok(turn(first, "My order is 7."), 202)
    ok(turn(first, "Which is mine?"), 202)
    ok(turn(second, "Which was it?"), 202)
    # As a child or a plan's step of that account would be, whose args the server never sees.
    bench.client.enqueue("support", {"prompt": "Sum up.", "user": "first"}, session="s", created_by="second")
    bench.drain()

    knew = ["My order is 7." in text_of(request, "user") for request in bench.models.requests]
    assert knew == [True, True, False, False]
    *before, ended = events(turn(first, "Which is mine?", Accept="text/event-stream"))
    assert ended.data["result"] == {"answer": "It is 7.", "complete": True}
    assert "It is 7." not in str([event for event in before if event.kind == "message"])
