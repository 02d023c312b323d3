"""What a worker tells its platform."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.support import http
from tests.support.waiting import reach, until
from tests.workers.processes.crew import APP, SHORT_LEASE, address_of, exit_status

pytestmark = pytest.mark.processes


def await_answer(prober, path, status, words=""):
    until(lambda: (reply := prober.get(path)).status_code == status and words in reply.text, f"{status} from {path}")


def figures(prober):
    families = text_string_to_metric_families(prober.get("/metrics").text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def test_a_worker_is_unready_without_the_ledger_and_not_live_while_its_loop_is_stuck(crew, client, wire):
    worker = crew.worker("--port", 0, lease=SHORT_LEASE, RUNLANE_DATABASE_URL=wire.url)
    with http(address_of(worker)) as prober:
        await_answer(prober, "/readyz", 200)
        wire.sever()
        await_answer(prober, "/readyz", 503, "has not heard from the ledger")
        assert prober.get("/healthz").status_code == 200
        assert figures(prober)["runlane_worker_ready",] == 0
        wire.mend()
        await_answer(prober, "/readyz", 200)

        task = client.enqueue("stubborn", {"how": "block"})
        await_answer(prober, "/healthz", 503, "stuck")
        assert prober.get("/readyz").status_code == 503
        assert figures(prober)["runlane_worker_loop_lag_seconds",] > SHORT_LEASE
        assert client.get(task.id).attempt == 1


def test_a_worker_counts_its_own_runs_and_is_unready_while_it_drains(crew, fleet, diary, client):
    worker = crew.worker("--port", 0, "--concurrency", 7, "--grace", 60)
    reach(client, client.enqueue("mark", {"failures": 1}), "succeeded")
    reach(client, client.enqueue("gated"), "running")
    with http(address := address_of(worker)) as prober:
        until(lambda: figures(prober)["runlane_worker_runs",] == 1, "the worker to hold one run")
        found = figures(prober)
        assert found["runlane_worker_concurrency",] == 7
        for outcome in ("failed", "succeeded"):
            assert found["runlane_worker_attempt_seconds_count", outcome, "mark"] == 1
            assert found["runlane_worker_attempt_seconds_sum", outcome, "mark"] > 0
        assert found["process_resident_memory_bytes",] > 0
        assert prober.get("/").status_code == 404
        assert "Cannot listen" in fleet.run("worker", APP, "--port", address.rpartition(":")[2], status=1).stderr

        worker.terminate()
        await_answer(prober, "/readyz", 503, "stopping")
        assert prober.get("/healthz").status_code == 200
    diary.open_gate("go")
    assert exit_status(worker) == 0
