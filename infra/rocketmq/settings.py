"""The servers' configuration files and command lines."""

import json
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from infra.rocketmq import build
from infra.rocketmq.processes import free_ports

CLUSTER = "DefaultCluster"  # the broker refuses a topic that is named like its cluster or itself
HOST = "127.0.0.1"


@dataclass(frozen=True)
class Ports:
    proxy: int = 8081
    proxy_remoting: int = 8080
    namesrv: int = 9876
    broker: int = 10911
    replication: int = 10912
    second_broker: int | None = None

    @classmethod
    def free(cls, *, second_broker: bool = False) -> "Ports":
        proxy, proxy_remoting, namesrv, _, replication, broker, _, _, second = free_ports(9)
        return cls(proxy, proxy_remoting, namesrv, broker, replication, second if second_broker else None)

    @property
    def brokers(self) -> dict[str, int]:
        """By the server's name."""
        return {"broker": self.broker} | ({"broker-b": self.second_broker} if self.second_broker else {})

    def of(self, server: str) -> list[int]:
        if port := self.brokers.get(server):  # the first is its fast lane, not a setting
            return [port - 2, port, self.replication if server == "broker" else port - 1]
        return {"namesrv": [self.namesrv], "proxy": [self.proxy, self.proxy_remoting]}[server]


@dataclass(frozen=True)
class Access:
    """What the proxy asks of its clients. With a certificate, it takes TLS only."""

    certificate: Path | None = None
    private_key: Path | None = None
    access_key: str | None = None
    secret_key: str | None = None


def write(home: Path, ports: Ports, access: Access) -> None:
    """Paths are relative to `home`, the servers' working directory, so that none needs escaping."""
    conf = home / "conf"
    conf.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(build.HERE / "logback.xml", conf)
    (conf / "hosts").write_text(f"{HOST} localhost {socket.gethostname()}\n")
    _properties(conf / "namesrv.properties", {"bindAddress": HOST, "listenPort": ports.namesrv})
    for server in ports.brokers:
        _properties(conf / f"{server}.properties", _broker(server, ports, access))
    (conf / "proxy.json").write_text(json.dumps(_proxy(ports, access), indent=2))


def java_command(server: str, home: Path, access: Access) -> list[str]:
    heap, main, *arguments = {
        "namesrv": ("96m", "namesrv.NamesrvStartup", "-c", "conf/namesrv.properties"),
        "broker": ("768m", "broker.BrokerStartup", "-c", f"conf/{server}.properties"),
        "proxy": ("384m", "proxy.ProxyStartup", "-pc", "conf/proxy.json"),
    }[server.partition("-")[0]]
    opened = ("java.nio", "sun.nio.ch", "jdk.internal.ref", "java.lang")
    archive = build.class_archive()
    tls = "enforcing" if server == "proxy" and access.certificate else "disabled"
    return [
        *build.java(),
        f"-XX:SharedArchiveFile={archive}" if archive.exists() else f"-XX:DumpLoadedClassList={server}.classes",
        f"-Xmx{heap}",
        "-XX:TieredStopAtLevel=1",  # the optimising compiler would take a core for the first minutes
        "-XX:-UsePerfData",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened),
        f"-Duser.home={home / server}",
        f"-Djava.io.tmpdir={home / server / 'tmp'}",  # native libraries are unpacked here, and a kill leaves them
        f"-Dtls.server.mode={tls}",  # by default each port spends seconds on making itself a certificate
        "-Dtls.enable=false",  # else a proxy that demands TLS also speaks it to the others
        "-Djava.net.preferIPv4Stack=true",
        "-Djdk.net.hosts.file=conf/hosts",  # no name is ever looked up outside
        "-Drmq.logback.configurationFile=conf/logback.xml",
        f"org.apache.rocketmq.{main}",
        *arguments,
    ]


def environment(home: Path, ports: Ports) -> dict[str, str]:
    return {
        "ROCKETMQ_HOME": str(home),
        "RMQ_PROXY_HOME": str(home),
        "NAMESRV_ADDR": f"{HOST}:{ports.namesrv}",  # without it, the servers ask an outside host
        "LD_PRELOAD": "./loopback.so",  # relative, because this variable cannot hold a space
        "LC_ALL": "C.UTF-8",
    }


def _broker(server: str, ports: Ports, access: Access) -> dict[str, object]:
    _, port, replication = ports.of(server)
    settings: dict[str, object] = {
        "brokerClusterName": CLUSTER,
        "brokerName": "broker-a" if server == "broker" else server,
        "brokerIP1": HOST,
        "brokerIP2": HOST,
        "bindAddress": HOST,
        "listenPort": port,
        "haListenPort": replication,
        "namesrvAddr": f"{HOST}:{ports.namesrv}",
        "enableLmq": "true",
        "enableMultiDispatch": "true",
        "storeType": "defaultRocksDB",
        "mappedFileSizeCommitLog": 64 * 2**20,
        "timerWheelEnable": "false",
        "autoCreateTopicEnable": "false",
        "waitTimeMillsInSendQueue": 2000,  # at the default of 200, a cold broker on a busy machine refuses sends
        # How soon a channel that no consumer could take is offered again. Both are 10 s by default.
        "liteEventCheckInterval": 500,
        "liteEventFullDispatchDelayTimeForWildcardGroup": 1000,
        # So that a topic's own expiry decides when an idle channel goes. By default none goes within 15 minutes.
        "minLiteTTl": 1000,
        "liteTtlCheckInterval": 10_000,
    }
    if access.access_key:  # the broker keeps the accounts, and the proxy checks signatures against them
        settings |= {
            "authenticationMetadataProvider": (
                "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider"
            ),
            "initAuthenticationUser": json.dumps({"username": access.access_key, "password": access.secret_key}),
        }
    return settings


def _proxy(ports: Ports, access: Access) -> dict[str, object]:
    settings: dict[str, object] = {
        "rocketMQClusterName": CLUSTER,
        "proxyMode": "cluster",
        "namesrvAddr": f"{HOST}:{ports.namesrv}",
        "grpcServerPort": ports.proxy,
        "remotingListenPort": ports.proxy_remoting,
        "localServeAddr": HOST,
        "remotingAccessAddr": HOST,
        "grpcShutdownTimeSeconds": 1,
        # The proxy remembers that a topic or group is missing for this long: 20 s by default.
        "topicConfigCacheRefreshSeconds": 1,
        "subscriptionGroupConfigCacheRefreshSeconds": 1,
    }
    if not ports.second_broker:  # two brokers are for seeing what a cluster does, where a dead one stays in the route
        settings["topicRouteServiceCacheRefreshSeconds"] = 1
    if access.certificate:
        settings |= {
            "tlsTestModeEnable": False,
            "tlsCertPath": str(access.certificate),
            "tlsKeyPath": str(access.private_key),
        }
    if access.access_key:
        settings |= {
            "authenticationEnabled": True,
            "authenticationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider",
        }
    return settings


def _properties(path: Path, settings: dict[str, object]) -> None:
    lines = (f"{key}={value}".replace("\\", "\\\\") for key, value in settings.items())
    path.write_text("\n".join(lines) + "\n")
