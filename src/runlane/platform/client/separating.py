"""Makes a copy a ledger of its own, with payloads of its own, which the original's retention cannot delete."""

import logging
import secrets
from contextlib import suppress

from runlane.ledger.access import Scope
from runlane.ledger.copies import operations as copies
from runlane.ledger.ops import Op
from runlane.ledger.tasks import pointers
from runlane.relay import payloads
from runlane.schemas.errors import Conflict, RunlaneError
from runlane.schemas.records import Ledger

log = logging.getLogger("runlane")


def separate_ledger(self: Scope, /, *, force: bool = False) -> Op[Ledger]:
    """Declares a copy a ledger of its own, and first copies the objects that it has in the payload store.

    `Conflict` if it seems to be the original, or if some of those are lost, unless `force` is given.
    """
    store, new_id = payloads.configured(), secrets.token_hex(6)
    keys = (yield from pointers.referenced()) if force or (yield from copies.ledger(self)).is_copy else set()
    try:
        if (lost := (yield from store.copy_to(new_id, keys))) and not force:
            raise Conflict(f"{_missing(lost)} Check RUNLANE_PAYLOAD_STORE, restore them, or use --force to do without.")
    except RunlaneError:
        with suppress(RunlaneError):  # the store may be what has failed
            yield from store.delete_folder(new_id)
        raise
    ledger = yield from copies.declare(self, "ledger.separate", new_id, force=bool(force))
    meanwhile = [key for key in (yield from pointers.referenced()) - keys if not key.startswith(f"{new_id}/")]
    if lost := lost + (yield from store.copy_to(new_id, meanwhile)):
        log.warning(_missing(lost))
    return ledger


def _missing(keys: list[str]) -> str:
    return f"The payload store lacks {len(keys):,} of this ledger's objects, such as {min(keys)}."
