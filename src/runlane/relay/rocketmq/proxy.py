"""One connection to the proxy: signed calls with deadlines, whose every failure is `Unavailable`."""

import asyncio
import ipaddress
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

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


class Proxy:
    """Connects on first use, and again whenever it must. It belongs to the event loop that first uses it."""

    def __init__(self, address: Address, security: Security | None) -> None:
        self.address = address
        self._security = security or Security.from_environment()
        self._protocol = protocol.load()
        self._authorities = self._security.authorities()
        self._channel: Any = None
        self._stub: Any = None
        self._closed = False
        self._identity = (
            ("x-mq-client-id", f"runlane-{uuid.uuid4().hex}"),
            ("x-mq-language", "PYTHON"),
            ("x-mq-protocol", "GRPC_V2"),
            ("x-mq-client-version", self._protocol.version),
        )
        self.endpoints = {"scheme": _scheme(address.host), "addresses": [{"host": address.host, "port": address.port}]}

    async def call(self, method: str, queue: str, *, allow: tuple[str, ...] = (), **fields: Any) -> Any:
        """The reply, if its status is OK or in `allow`. `queue` is the one that an error should speak of."""
        with self._translated(queue):
            reply = await self._start(method, self._protocol.requests[method](**fields), timeout=CALL_SECONDS)
        self.check(reply.status, queue, allow)
        return reply

    async def receive(self, queue: str, timeout: float, **fields: Any) -> list[Any]:
        request = self._protocol.requests["ReceiveMessage"](**fields)
        with self._translated(queue):
            parts = [part async for part in self._start("ReceiveMessage", request, timeout=timeout)]
        messages = [part.message for part in parts if part.HasField("message")]
        for part in parts:
            if part.HasField("status") and not messages:
                self.check(part.status, queue, ("MESSAGE_NOT_FOUND",))
        return messages

    async def introduce(self, queue: str, settings: dict[str, Any]) -> Any:
        """Open a telemetry stream. The proxy knows this client for as long as it stays open."""
        stream = self._start("Telemetry")
        try:
            with self._translated(queue):
                async with asyncio.timeout(CALL_SECONDS):
                    with suppress(asyncio.InvalidStateError):  # it has failed already, and reading says why
                        await stream.write(self._protocol.requests["Telemetry"](settings=settings))
                    reply = await stream.read()
            if reply is self._protocol.grpc.aio.EOF:
                raise errors.unreachable(self.address, self._security.tls, "UNAVAILABLE", "it closed the stream")
            self.check(reply.status, queue)
        except BaseException:
            stream.cancel()
            raise
        return stream

    async def drain(self, stream: Any) -> None:
        """Return when the stream ends. Nothing that the proxy asks on it is obeyed, such as to connect elsewhere."""
        try:
            while await stream.read() is not self._protocol.grpc.aio.EOF:
                pass
        except self._protocol.grpc.RpcError:
            pass
        finally:
            stream.cancel()

    async def route(self, queue: str) -> list[Any]:
        """One message queue for each broker of the topic. The addresses in them are never dialled."""
        topic = self.address.topic_for(queue)
        reply = await self.call("QueryRoute", queue, topic={"name": topic}, endpoints=self.endpoints)
        # Zero is "unspecified", which the proxy also says while it cannot ask the broker.
        kinds = {kind for part in reply.message_queues for kind in part.accept_message_types} - {0}
        if kinds and self._protocol.lite not in kinds:
            raise errors.not_provisioned(self.address, queue, f"has a topic {topic!r} that is not of type LITE")
        return list({part.broker.name: part for part in reply.message_queues if part.broker.id == 0}.values())

    def code(self, status: Any) -> str:
        if "cannot find broker" in status.message:  # an outage, which the proxy reports as INVALID_RECEIPT_HANDLE
            return "BROKER_NOT_FOUND"
        return self._protocol.codes.get(status.code) or str(status.code)

    def check(self, status: Any, queue: str, allow: tuple[str, ...] = ()) -> None:
        if (code := self.code(status)) != "OK" and code not in allow:
            raise errors.refusal(self.address, queue, code, status.message)

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close(grace=CALL_SECONDS)  # without grace, other tasks' calls raise CancelledError
            await asyncio.sleep(0.05)  # gRPC reports cancelled calls from a thread, and needs this loop to be open

    def _start(self, method: str, *request: Any, timeout: float | None = None) -> Any:
        if self._closed:
            raise Unavailable(f"This client of RocketMQ at {self.address.endpoint} is closed.")
        if self._channel is None:
            grpc, target = self._protocol.grpc, f"dns:///{self.address.endpoint}"  # a host may be called "unix"
            if self._security.tls:
                credentials = grpc.ssl_channel_credentials(self._authorities)
                self._channel = grpc.aio.secure_channel(target, credentials, _OPTIONS)
            else:
                self._channel = grpc.aio.insecure_channel(target, _OPTIONS)
            self._stub = self._protocol.stub(self._channel)
        metadata = self._identity + self._security.signature()
        return getattr(self._stub, method)(*request, metadata=metadata, timeout=timeout)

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


def _scheme(host: str) -> str:
    try:
        return f"IPv{ipaddress.ip_address(host).version}"
    except ValueError:
        return "DOMAIN_NAME"
