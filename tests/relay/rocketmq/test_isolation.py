import socket
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]

APPLICATION = """
import asyncio, logging, sys
from google.protobuf import descriptor_pb2, descriptor_pool

closed = []
handler = logging.StreamHandler()
handler.close = lambda: closed.append(handler)
logging.root.addHandler(handler)
descriptor_pool.Default().Add(descriptor_pb2.FileDescriptorProto(name="service.proto", package="shop"))
sockets = []
sys.addaudithook(lambda event, details: event in ("socket.connect", "socket.sendto") and sockets.append(details))

from runlane.relay.rocketmq import Address, Consumer, Producer

async def main(address):
    async with Producer(address) as producer, Consumer(address) as consumer:
        await consumer.join()
        await producer.send("a", b"value")
        assert await consumer.acknowledge(await consumer.receive(wait=60)) == []
    async with asyncio.timeout(3):  # gRPC's own tasks end a moment later, and none may stay
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

asyncio.run(main(Address.parse(sys.argv[1])))
assert (logging.root.handlers, logging.root.level, closed, sockets) == ([handler], logging.WARNING, [], [])
assert not [name for name in sys.modules if name.split(".")[0] == "rocketmq"]
"""


def test_the_client_leaves_the_application_and_other_addresses_alone(address, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        elsewhere = f"127.0.0.1:{decoy.getsockname()[1]}"
        environment = {
            "HOME": str(tmp_path),
            **dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), f"http://{elsewhere}"),
            "GRPC_ADDRESS_HTTP_PROXY": elsewhere,
            "GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES": "127.0.0.1",
        }
        command = [sys.executable, "-c", APPLICATION, str(address)]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert list(tmp_path.iterdir()) == []
