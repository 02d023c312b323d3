"""TLS, access keys and the namespace for the connection to the proxy."""

import hmac
import ipaddress
import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from runlane.schemas.errors import InvalidInput

_PREFIX = "RUNLANE_ROCKETMQ_"
_IN_A_HEADER = re.compile(r"(?:(?![,/])[!-~])+")  # the proxy splits a signature at ',' and '/'
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Security:
    tls: bool = False
    ca_file: Path | None = None
    access_key: str | None = None
    secret_key: str | None = field(default=None, repr=False)
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls:
            raise InvalidInput(f"{_PREFIX}CA_FILE is set, but {_PREFIX}TLS is off. Turn it on, or unset the file.")
        if bool(self.access_key) != bool(self.secret_key):
            raise InvalidInput(f"Set both {_PREFIX}ACCESS_KEY and {_PREFIX}SECRET_KEY, or neither.")
        for name, value in (("ACCESS_KEY", self.access_key), ("NAMESPACE", self.namespace)):
            if value and not _IN_A_HEADER.fullmatch(value):
                raise InvalidInput(f"{_PREFIX}{name} must be printable ASCII without spaces, ',' or '/'.")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """An empty variable is an unset one. A CA file turns TLS on."""
        tls, ca_file, access_key, secret_key, namespace = (
            environment.get(_PREFIX + name, "").strip() or None
            for name in ("TLS", "CA_FILE", "ACCESS_KEY", "SECRET_KEY", "NAMESPACE")
        )
        try:
            encrypted = TypeAdapter(bool).validate_python(tls) if tls else bool(ca_file)
        except ValidationError:
            raise InvalidInput(f"{_PREFIX}TLS must be true or false, not {tls!r:.80}.") from None
        authorities = Path(os.path.expanduser(ca_file)) if ca_file else None
        return cls(encrypted, authorities, access_key, secret_key, namespace)

    def require_safe_for(self, host: str) -> None:
        is_local = host.lower() == "localhost"
        with suppress(ValueError):
            is_local = ipaddress.ip_address(host).is_loopback
        if self.access_key and not (self.tls or is_local):
            raise InvalidInput(
                f"{_PREFIX}ACCESS_KEY needs TLS to reach {host}: whoever saw one signed request could sign any other "
                f"with it, for ever. Set {_PREFIX}TLS=true."
            )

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
