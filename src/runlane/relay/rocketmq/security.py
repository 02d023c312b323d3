"""TLS and access keys for the connection to the proxy."""

import hmac
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from runlane.schemas.errors import InvalidInput

_PREFIX = "RUNLANE_ROCKETMQ_"
_ACCESS_KEY = re.compile(r"(?:(?![,/])[!-~])+")  # it stands in a header, which the proxy splits at ',' and '/'
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Security:
    tls: bool = False
    ca_file: Path | None = None
    access_key: str | None = None
    secret_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls:
            raise InvalidInput(f"{_PREFIX}CA_FILE is set, but {_PREFIX}TLS is off. Turn it on, or unset the file.")
        if bool(self.access_key) != bool(self.secret_key):
            raise InvalidInput(f"Set both {_PREFIX}ACCESS_KEY and {_PREFIX}SECRET_KEY, or neither.")
        if self.access_key and not _ACCESS_KEY.fullmatch(self.access_key):
            raise InvalidInput(f"{_PREFIX}ACCESS_KEY must be printable ASCII without spaces, ',' or '/'.")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """An empty variable is an unset one. A CA file turns TLS on."""
        tls, ca_file, access_key, secret_key = (
            environment.get(_PREFIX + name, "").strip() or None
            for name in ("TLS", "CA_FILE", "ACCESS_KEY", "SECRET_KEY")
        )
        try:
            encrypted = TypeAdapter(bool).validate_python(tls) if tls else bool(ca_file)
        except ValidationError:
            raise InvalidInput(f"{_PREFIX}TLS must be true or false, not {tls!r:.80}.") from None
        return cls(encrypted, Path(os.path.expanduser(ca_file)) if ca_file else None, access_key, secret_key)

    def authorities(self) -> bytes | None:
        """The certificates to trust, or None for gRPC's public ones. gRPC would take a bad file and never connect."""
        if self.ca_file is None:
            return None
        try:
            pem = b"\n".join(_CERTIFICATE.findall(self.ca_file.read_bytes())) + b"\n"
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
        except ssl.SSLError:
            raise InvalidInput(f"{_PREFIX}CA_FILE {str(self.ca_file)!r} holds no certificate in PEM form.") from None
        except OSError as error:
            raise InvalidInput(f"{_PREFIX}CA_FILE {str(self.ca_file)!r} cannot be read: {error.strerror}.") from None
        return pem

    def signature(self) -> tuple[tuple[str, str], ...]:
        """The headers that sign a request made now. They cover the time alone, so only TLS keeps them from reuse."""
        if not self.secret_key:
            return ()
        now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        signed = hmac.digest(self.secret_key.encode(errors="surrogateescape"), now.encode(), "sha1").hex()
        authorization = f"MQv2-HMAC-SHA1 Credential={self.access_key}, SignedHeaders=x-mq-date-time, Signature={signed}"
        return ("x-mq-date-time", now), ("authorization", authorization)
