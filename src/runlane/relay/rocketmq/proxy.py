"""One connection to the proxy: signed calls with deadlines, whose every failure is `Unavailable`."""

import asyncio
import ipaddress
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from runlane.relay.rocketmq import errors, protocol
from runlane.relay.rocketmq.address import Address
from runlane.relay.rocketmq.security import Security
from runlane.schemas.errors import Unavailable

CALL_SECONDS = 10.0

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # else grpc_proxy, https_proxy or http_proxy would take the connection elsewhere
    ("grpc.address_http_proxy_enabled_addresses", ""),  # likewise GRPC_ADDRESS_HTTP_PROXY
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default grows to two minutes
    ("grpc.keepalive_time_ms", 330_000),  # the proxy hangs up on a client that pings within five minutes
    ("grpc.keepalive_timeout_ms", 20_000),  # also ends a connection whose writes go unanswered for this long
    ("grpc.max_receive_message_length", 64 * 2**20),  # a large foreign message must arrive, to be set aside
)


class ProxyClient:
    """Connects on first use, and again whenever it must. It belongs to the event loop that first uses it."""

    def __init__(self, address: Address, security: Security | None = None) -> None:
        self.address = address
        self._security = security or Security.from_environment()
        self._security.require_safe_for(address.host)
        self._protocol = protocol.load()
        self._authorities = self._security.authorities()
        self._channel: Any = None
        self._stubs: dict[str, Any] = {}
        self._closed = False
        self._id = new_id()
        self._endpoints = {"scheme": _scheme(address.host), "addresses": [{"host": address.host, "port": address.port}]}
        self._headers = (
            ("x-mq-language", "PYTHON"),
            ("x-mq-protocol", "GRPC_V2"),
            ("x-mq-client-version", self._protocol.version),
            *([("x-mq-namespace", self._security.namespace)] if self._security.namespace else []),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close(grace=CALL_SECONDS)  # without grace, other tasks' calls raise CancelledError
            await asyncio.sleep(0.05)  # gRPC reports cancelled calls from a thread, and needs this loop to be open

    def _resource(self, name: str) -> dict[str, str]:
        return {"name": name, "resource_namespace": self._security.namespace or ""}

    async def _route(self, queue: str) -> list[Any]:
        """The topic's message queues on the master brokers. The addresses in them are never dialled."""
        topic = self.address.topic_for(queue)
        reply = await self._call("QueryRoute", queue, topic=self._resource(topic), endpoints=self._endpoints)
        # Zero is "unspecified", which the proxy also says while it cannot ask the broker.
        kinds = {kind for part in reply.message_queues for kind in part.accept_message_types} - {0}
        if kinds and self._protocol.lite not in kinds:
            raise errors.not_provisioned(self.address, queue, f"has a topic {topic!r} that is not of type LITE")
        return [part for part in reply.message_queues if part.broker.id == 0]

    async def _call(
        self, method: str, queue: str, *, allow: tuple[str, ...] = (), id: str | None = None, **fields: Any
    ) -> Any:
        """The reply, if its status is OK or in `allow`. `queue` is the one that an error should speak of."""
        with self._translated(queue):
            reply = await self._start(method, self._protocol.requests[method](**fields), timeout=CALL_SECONDS, id=id)
        self._check(reply.status, queue, allow)
        return reply

    def _code(self, status: Any) -> str:
        if "cannot find broker" in status.message:  # an outage, which the proxy reports as INVALID_RECEIPT_HANDLE
            return "BROKER_NOT_FOUND"
        return self._protocol.codes.get(status.code) or str(status.code)

    def _check(self, status: Any, queue: str, allow: tuple[str, ...] = ()) -> None:
        if (code := self._code(status)) != "OK" and code not in allow:
            raise errors.refusal(self.address, queue, code, status.message)

    def _start(self, method: str, *request: Any, timeout: float | None = None, id: str | None = None) -> Any:
        if self._closed:
            raise Unavailable(f"This client of RocketMQ at {self.address.endpoint} is closed.")
        if self._channel is None:
            grpc, target = self._protocol.grpc, f"dns:///{self.address.endpoint}"  # a host may be called "unix"
            if self._security.tls:
                credentials = grpc.ssl_channel_credentials(self._authorities)
                self._channel = grpc.aio.secure_channel(target, credentials, _OPTIONS)
            else:
                self._channel = grpc.aio.insecure_channel(target, _OPTIONS)
            self._stubs = {name: self._protocol.stub(self._channel, name) for name in self._protocol.requests}
        headers = (("x-mq-client-id", id or self._id), *self._headers, *self._security.signature())
        return self._stubs[method](*request, metadata=headers, timeout=timeout)

    @contextmanager
    def _translated(self, queue: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise errors.unreachable(self.address, self._security.tls, "DEADLINE_EXCEEDED", "no reply") from None
        except self._protocol.grpc.RpcError as error:
            code, detail = error.code().name, error.details() or ""
            if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNIMPLEMENTED"):
                raise errors.unreachable(self.address, self._security.tls, code, detail) from None
            raise errors.refusal(self.address, queue, code, detail) from None


def new_id() -> str:
    return f"runlane-{uuid.uuid4().hex}"


def _scheme(host: str) -> str:
    try:
        return f"IPv{ipaddress.ip_address(host).version}"
    except ValueError:
        return "DOMAIN_NAME"
