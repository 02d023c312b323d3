"""What the OTEL_ variables make of a command's tracing."""

import importlib.metadata
import subprocess
import sys

import pytest
from opentelemetry import trace

from runlane.platform.loading import NO_APP, load_app
from runlane.telemetry import sdk

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}  # nothing is sent


@pytest.fixture
def configure(monkeypatch):
    """Gives the provider that would have been set, if any."""
    made = []
    monkeypatch.setattr(trace, "set_tracer_provider", made.append)

    def configure(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        sdk.configure("runlane-worker")
        return made[0] if made else None

    yield configure
    for provider in made:
        provider.shutdown()


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "shop"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": " "},
        ENDPOINT | {"OTEL_SDK_DISABLED": "True"},
        ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_tracing_stays_off(configure, caplog, variables):
    assert (configure(variables), caplog.messages) == (None, [])


@pytest.mark.parametrize(
    ("variables", "service"),
    [
        (ENDPOINT, "runlane-worker"),
        ({"OTEL_TRACES_EXPORTER": "Console, ", "OTEL_SERVICE_NAME": "shop"}, "shop"),
        (ENDPOINT | {"OTEL_RESOURCE_ATTRIBUTES": "service.name=billing"}, "billing"),
    ],
)
def test_the_service_is_named_after_the_command_unless_it_is_given_a_name(configure, variables, service):
    assert configure(variables).resource.attributes["service.name"] == service


def test_the_sampler_is_the_one_asked_for(configure):
    provider = configure(ENDPOINT | {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"})
    assert provider.sampler.rate == 0.25


def test_an_applications_provider_is_left_alone(configure, exported):
    assert configure(ENDPOINT) is None


def test_a_worker_that_has_no_app_is_traced_too(monkeypatch):
    monkeypatch.setattr(sdk, "configure", (services := []).append)
    load_app(NO_APP)
    assert services == ["runlane-worker"]


def test_a_missing_exporter_is_one_sentence(configure, monkeypatch, caplog):
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda **_: [])
    assert configure(ENDPOINT) is None
    assert caplog.messages == [
        "Traces are off, because the OTLP exporter is missing: run `pip install 'runlane[otlp]'`."
    ]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OTEL_TRACES_EXPORTER": "jeager"}, "'jeager'"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http"}, "http/protobuf or grpc"),
        (ENDPOINT | {"OTEL_SPAN_LINK_COUNT_LIMIT": "many"}, "OTEL_SPAN_LINK_COUNT_LIMIT"),
        (ENDPOINT | {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "valut"}, "'valut'"),
    ],
)
def test_a_wrong_setting_is_named_and_stops_nothing(configure, caplog, variables, cause):
    assert configure(variables) is None
    assert [cause in message for message in caplog.messages] == [True]


def test_so_is_one_that_the_sdk_reads_as_it_is_imported():
    script = "from runlane.telemetry import sdk, tracing; sdk.configure('runlane-worker'); print(tracing.is_on())"
    variables = ENDPOINT | {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in done.stderr
