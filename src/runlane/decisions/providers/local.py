"""Runs the local embedding model off the event loop, and abstains until it has loaded."""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from runlane.decisions.local import require_extra
from runlane.decisions.provider import Abstention, ProviderError, Reply, Request
from runlane.decisions.provider_specs import ProviderSpec
from runlane.schemas.errors import RunlaneError

if TYPE_CHECKING:
    from runlane.decisions.local.classifier import Classifier

log = logging.getLogger("runlane.decisions")

_RELOAD_AFTER = 30.0


class Local:
    def __init__(self, spec: ProviderSpec) -> None:
        require_extra()
        self._spec = spec
        self._thread = ThreadPoolExecutor(1, "runlane-local-model")
        self._load()

    @property
    def revision(self) -> str | None:
        return self._model.result().revision if self._model.done() and not self._model.exception() else None

    async def ready(self) -> None:
        """Waits for the model, for tools that would rather wait than be abstained on."""
        await asyncio.wrap_future(self._model)

    async def ask(self, request: Request) -> Reply:
        if self._model.done() and self._model.exception() and time.monotonic() > self._reload_at:
            self._load()
        if not self._model.done():
            return Reply(dict.fromkeys(request.questions, Abstention("The local model is still loading.")))
        return await asyncio.wrap_future(self._thread.submit(self._model.result().reply, request))

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _load(self) -> None:
        model: Future[Classifier] = Future()
        model.set_running_or_notify_cancel()  # a waiter who gives up must not cancel it for the others
        self._model = model

        def load() -> None:
            try:
                from runlane.decisions.local.classifier import Classifier

                model.set_result(Classifier.load(self._spec))
            except Exception as error:
                why = str(error) if isinstance(error, RunlaneError) else f"It raised {type(error).__name__}."
                log.warning("The local model did not load. %s", why)
                self._reload_at = time.monotonic() + _RELOAD_AFTER
                model.set_exception(ProviderError(f"The local model did not load. {why}"))

        # A daemon, so that a download in progress never holds up the end of the process.
        threading.Thread(target=load, name="runlane-local-model-load", daemon=True).start()
