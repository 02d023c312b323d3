"""A worker's liveness and readiness probes, and its own metrics. A thread answers them, since its loop may be stuck."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric, SummaryMetricFamily

from runlane.platform.listening import listen, url_of
from runlane.workers.worker import Worker

_BEAT_SECONDS = 0.25
_SILENCE_SECONDS = 5.0  # a worker sweeps five times a second


class Probes:
    def __init__(self, worker: Worker, host: str, port: int) -> None:
        self._worker = worker
        self._listener = listen(host, port)
        self.url = url_of(host, self._listener)
        self._beat_due = time.monotonic()

    async def run(self) -> None:
        answer = self._answer

        class Request(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, body = answer(self.path.partition("?")[0])
                with suppress(ConnectionError):  # the prober has given up
                    self.send_response(status)
                    self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                    self.end_headers()
                    self.wfile.write(body.encode())

            def log_message(self, *_: object) -> None:
                pass

        with ThreadingHTTPServer(("", 0), Request, bind_and_activate=False) as server:
            server.socket.close()
            server.socket = self._listener
            threading.Thread(target=server.serve_forever, args=[0.1], name="runlane-probes", daemon=True).start()
            try:
                while True:
                    self._beat_due = time.monotonic() + _BEAT_SECONDS
                    await asyncio.sleep(_BEAT_SECONDS)
            finally:
                server.shutdown()

    def collect(self) -> Iterator[Metric]:
        worker = self._worker
        for name, text, value in (
            ("runs", "Attempts that this worker holds.", worker.running),
            ("concurrency", "The most that it may hold.", worker.concurrency),
            ("ready", "1 if /readyz succeeds, else 0.", not self._why_unready()),
            ("loop_lag_seconds", "How long its event loop has been held up.", self._lag()),
        ):
            yield GaugeMetricFamily(f"runlane_worker_{name}", text, value)
        text = "Attempts that it has ended, and the time from their claims to their settling."
        attempts = SummaryMetricFamily("runlane_worker_attempt_seconds", text, labels=["task", "outcome"])
        for labels, (count, seconds) in worker.ended.copy().items():
            attempts.add_metric(labels, int(count), seconds)
        yield attempts
        yield from PROCESS_COLLECTOR.collect()

    def _answer(self, path: str) -> tuple[HTTPStatus, str]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(self).decode()
        if check := {"/healthz": self._why_dead, "/readyz": self._why_unready}.get(path):
            return (HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n") if (why := check()) else (HTTPStatus.OK, "ok\n")
        return HTTPStatus.NOT_FOUND, "A worker serves /healthz, /readyz and /metrics.\n"

    def _lag(self) -> float:
        return max(time.monotonic() - self._beat_due, 0)

    def _why_dead(self) -> str | None:
        """Never for an outage, which a restart would not mend."""
        lag = self._lag()
        return f"The event loop has been stuck for {lag:.0f} s." if lag > self._worker.claimant.lease else None

    def _why_unready(self) -> str | None:
        if self._worker.is_stopping:
            return "The worker is stopping."
        if self._worker.swept_at is None:
            return "The worker is starting."
        if (silence := time.monotonic() - self._worker.swept_at) > min(_SILENCE_SECONDS, self._worker.claimant.lease):
            return self._why_dead() or f"The worker has not heard from the ledger for {silence:.0f} s."
        return None
