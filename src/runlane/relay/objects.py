"""The object store behind RUNLANE_PAYLOAD_STORE: a directory, or a prefix in an S3 bucket.

An object's key is `FOLDER/SHA256`, so the key alone proves the content, and no writer can replace another's object.
obstore does the I/O; this adds that proof, durability, and the difference between an outage and a lost object.
Every call blocks, and may be made from any thread.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from runlane.embedded.files import flush
from runlane.schemas.errors import InvalidInput, RunlaneError, Unavailable
from runlane.schemas.values import printable, text_fault

if TYPE_CHECKING:
    from obstore.store import ClientConfig, LocalStore, S3Store

MAX_OBJECT_BYTES = 256 * 2**20

_SETTING = "RUNLANE_PAYLOAD_STORE"
_FOLDER = re.compile(r"[A-Za-z0-9_-]{1,128}(?:/[A-Za-z0-9_-]{1,128}){0,3}")
_KEY = re.compile(_FOLDER.pattern + r"/[0-9a-f]{64}")
# Not a lapsed token or a wrong clock, which mend themselves.
_REFUSAL = re.compile(
    r"(?!.*(?:Expired|Skewed)).*(?:403 Forbidden|401 Unauthorized|Permission denied|AccessDenied|SignatureDoesNotMatch)"
)
_FILE_URL = re.compile(r"(?i:file://(?:localhost)?)(/.*)")
_S3_URL = re.compile(r"(?i:s3)://([A-Za-z0-9][A-Za-z0-9._-]*)(?:/([^?#]*))?")


class ObjectLost(RunlaneError):
    """The store answers, and the object is missing or altered. Asking again will not help."""

    permanent = True


class StoreRefused(RunlaneError):
    """The store answers, and does not let this process in. Asking again will not help."""

    permanent = True


class StoredObject(NamedTuple):
    key: str
    size: int
    age: timedelta
    """Since it was put: this machine's clock less the store's."""


class ObjectStore:
    """Opening one touches nothing. S3's endpoint, region and credentials come from the usual AWS_* variables."""

    def __init__(self, url: str) -> None:
        self.url = url.strip()
        self._root, self._bucket, self._prefix = _parse(self.url)
        try:
            import obstore  # noqa: F401
        except ImportError:
            raise Unavailable(f"{_SETTING} needs an extra: run `pip install 'runlane[payloads]'`.") from None
        self._opened: LocalStore | S3Store | None = None

    def put(self, folder: str, data: bytes) -> str:
        """Store `data` durably, and give its key. The put is a plain one, which every S3 server has.

        `folder` is up to four names of letters, digits, '-' and '_', joined by '/'.
        """
        _check_folder(folder)
        if len(data) > MAX_OBJECT_BYTES:
            raise InvalidInput(f"A value of {len(data):,} bytes is past the payload store's limit of 256 MiB.")
        key = f"{folder}/{hashlib.sha256(data).hexdigest()}"
        with self._translated():
            self._store(create=True).put(key, data, use_multipart=False)
            if self._root:  # obstore leaves it in the page cache, and the row would outlive it in a power cut
                for path in (Path(key), *Path(key).parents):
                    flush(self._root / path)
        return key

    def get(self, key: str) -> bytes:
        """The content that was put. Raises `ObjectLost` if it is gone or differs, and `Unavailable` in an outage."""
        _check_key(key)
        with self._translated():
            try:
                found = self._store().get(key)
            except FileNotFoundError as error:
                if not self._root and "NoSuchKey" not in str(error):
                    raise  # a 404 also comes for a missing bucket, and from a server that is not S3
                raise ObjectLost(f"The object {key} is missing from the payload store {self.url}.") from None
            data = bytes(found.bytes()) if found.meta["size"] <= MAX_OBJECT_BYTES else None
        if data is None or hashlib.sha256(data).hexdigest() != key[-64:]:
            raise ObjectLost(
                f"The object {key} in the payload store {self.url} was altered: "
                "its SHA-256 is not the one that its name ends in."
            )
        return data

    def list(self, folder: str | None = None) -> Iterator[StoredObject]:
        """The objects under `folder`, or all, a page at a time in no order. Files not named as ours are left out."""
        if folder is not None:
            _check_folder(folder)
        if self._root and not self._opened and not os.path.lexists(self._root):
            return  # nothing was ever put
        with self._translated():
            for page in self._store().list(folder, chunk_size=1000):
                now = datetime.now(UTC)
                for meta in page:
                    if _KEY.fullmatch(meta["path"]):
                        yield StoredObject(meta["path"], meta["size"], max(now - meta["last_modified"], timedelta()))

    def delete(self, keys: Iterable[str]) -> None:
        """Remove these objects. One that is gone already is no error."""
        checked = [_check_key(key) for key in keys]
        with self._translated():
            if self._root is None and checked:
                self._store().delete(checked)  # a thousand to a request
            elif self._root:
                for key in checked:
                    with contextlib.suppress(FileNotFoundError):
                        self._store().delete(key)

    def _store(self, *, create: bool = False) -> "LocalStore | S3Store":
        from obstore.store import LocalStore, S3Store

        if self._root:
            if create and not self._opened:
                self._root.mkdir(parents=True, exist_ok=True)
            if not self._root.is_dir():  # perhaps not mounted, which must not pass for a lost object
                raise Unavailable(
                    f"The payload store {self.url} is not a directory on this machine. "
                    "Every client and worker must see the same one."
                )
            self._opened = self._opened or LocalStore(self._root, automatic_cleanup=True)
        elif self._opened is None:
            bundle = os.environ.get("AWS_CA_BUNDLE", "").strip()
            trusted: ClientConfig = {"root_certificate": Path(bundle).expanduser().read_bytes()} if bundle else {}
            self._opened = S3Store(
                self._bucket,
                prefix=self._prefix or None,
                client_options={
                    "timeout": timedelta(minutes=5),  # the default of 30 s is too short for the largest object
                    "connect_timeout": timedelta(seconds=5),
                    # Given any option, obstore no longer reads this variable itself.
                    "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").strip().lower() in ("true", "1", "yes", "on"),
                    **trusted,
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
            )
        return self._opened

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except BaseException as error:
            # A malformed endpoint or key makes obstore panic, which is no `Exception` and cannot be imported.
            if not isinstance(error, (BaseError, OSError)) and type(error).__name__ != "PanicException":
                raise
            if _REFUSAL.match(cause := _cause(error)):
                raise StoreRefused(
                    f"The payload store {self.url} refused this process: {cause}. Check its credentials, and that they "
                    "may put, get, list and delete there."
                ) from None
            remedy = (
                "Check that this user may write to the directory, and that its disk has room."
                if self._root
                else "Check that the bucket exists, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and "
                "AWS_ENDPOINT_URL. An http:// endpoint needs AWS_ALLOW_HTTP=true, and a private CA AWS_CA_BUNDLE."
            )
            raise Unavailable(f"The payload store {self.url} cannot be used: {cause}. {remedy}") from None


def _parse(url: str) -> tuple[Path | None, str, str]:
    """The directory, or else the bucket and prefix. A refusal does not quote `url`, which may hold a secret."""
    if (parts := _FILE_URL.fullmatch(url)) and not text_fault(path := unquote(parts[1])):
        return Path(path), "", ""
    if (parts := _S3_URL.fullmatch(url)) and url.isprintable():
        names = [name for name in (parts[2] or "").split("/") if name]
        if not {".", ".."} & set(names):
            return None, parts[1], "/".join(names)
    raise InvalidInput(
        f"{_SETTING} must be s3://bucket/prefix or file:///dir, with three slashes and an absolute path. "
        "S3's endpoint and credentials go in the AWS_* variables."
    )


def _check_folder(folder: str) -> None:
    if not _FOLDER.fullmatch(folder):
        raise InvalidInput(
            f"A folder must be up to four names of letters, digits, '-' or '_', joined by '/', not {folder!r:.80}."
        )


def _check_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise InvalidInput(f"{key!r:.200} is not the key of an object in the payload store.")
    return key


def _cause(error: BaseException) -> str:
    """Of S3's answer only the code is kept, since the rest can echo the request's session token."""
    text = str(error).partition("\n\nDebug source")[0]
    code = re.search(r"<Code>(\w+)</Code>", text)
    said = " ".join(text.partition("<")[0].split()).rstrip(":. ")
    return printable(said, limit=500) + (f" ({code[1]})" if code else "")
