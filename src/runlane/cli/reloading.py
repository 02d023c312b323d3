"""Tells `runlane dev` when the app's own files change."""

import logging
import site
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import runlane
from runlane.cli import replacing

log = logging.getLogger("runlane")

_WATCH_SECONDS = 0.25
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), *runlane.__path__)


class Sources:
    """The imported modules that are no library's, and the apply file."""

    def __init__(self, applied: Path | None) -> None:
        self._applied = applied and applied.absolute()
        self._began = time.time()
        self._stamps: dict[str, float] = {}
        self._is_reload = "sources" in replacing.kept
        self._add(replacing.kept.get("sources", ()))

    def wait_for_change(self) -> None:
        while True:
            self._add(getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
            if self._applied:
                self._add(map(str, [self._applied, *self._applied.rglob("*.y*ml")]))
            replacing.kept["sources"] = list(self._stamps)
            if changed := next((file for file, stamp in self._stamps.items() if _stamp(file) != stamp), None):
                log.info("%s has changed. Reloading.", changed)
                time.sleep(_WATCH_SECONDS)  # an editor may be half way through saving
                return
            time.sleep(_WATCH_SECONDS)

    @contextmanager
    def until_mended(self) -> Iterator[None]:
        """An edit that breaks the app does not end the command."""
        try:
            yield
        except Exception as error:
            if not self._is_reload:
                raise
            log.error("The app cannot start, and waits for a change: %s", error, exc_info=_is_in_code(error))
            self._add(frame.filename for frame in traceback.extract_tb(error.__traceback__))
            self._add([getattr(error, "filename", None)])
            self.wait_for_change()
            replacing.replace()

    def _add(self, files: Iterable[object]) -> None:
        for file in files:
            if isinstance(file, str) and file not in self._stamps and not file.startswith(_LIBRARIES):
                # One that was saved while the app was loading counts as changed.
                self._stamps[file] = -1 if self._began < (stamp := _stamp(file)) <= time.time() else stamp


def _is_in_code(error: Exception) -> bool:
    return not isinstance(error, runlane.RunlaneError)


def _stamp(file: str) -> float:
    with suppress(OSError):
        return Path(file).stat().st_mtime
    return 0
