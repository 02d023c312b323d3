"""A test file that needs a service, or much time, has its suite's marker. A plain run leaves it out."""

import re

SUITES = {
    "processes": "workers, servers and coding agents that are killed, frozen and cut off",
    "agents": "agents on scripted models",
    "docs": "the examples of the README and the manual; needs curl and openssl",
    "slow": "long scenarios; needs PgBouncer",
    "replicas": "standbys, failover, copies and upgrades of the server",
    "providers": "agents through the providers' SDKs, against strict stand-ins",
    "fuzzing": "generated input for the parsers, and schemathesis against a real server",
    "benchmarks": "runlane's own benchmarks, at a tiny size",
    "rocketmq": "needs Java 17, Maven and a C compiler",
    "s3": "needs SeaweedFS",
    "prometheus": "needs Prometheus and promtool",
    "browser": "needs Chromium, Node.js with npm, nginx and openssl",
    "models": "needs the Hugging Face hub",
    "chat": "needs llama.cpp and the Hugging Face hub",
    "chaos": "needs faketime, and what rocketmq needs",
}
_MARKER = re.compile(rf"^pytestmark = \[?\s*pytest\.mark\.({'|'.join(SUITES)})\b", re.MULTILINE)


def pytest_addoption(parser):
    parser.addoption("--suite", action="append", choices=["main", *SUITES], help="may be repeated; default: main")


def pytest_configure(config):
    for name, meaning in SUITES.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_ignore_collect(collection_path, config):
    """The marker is read from the text, since importing the other suites takes seconds. A file given by name runs."""
    if collection_path.match("test_*.py"):
        marker = _MARKER.search(collection_path.read_text(encoding="utf-8"))
        return (marker[1] if marker else "main") not in (config.getoption("suite") or ["main"]) or None
    return None
