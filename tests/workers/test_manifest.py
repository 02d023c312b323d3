"""No cluster runs the Kubernetes manifest in CI, so it is held to Kubernetes' schemas and to the commands it gives."""

import copy

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from runlane.cli import load
from tests.support.fleet import ROOT

pytestmark = pytest.mark.slow

ITEMS = YAML(typ="safe").load(ROOT / "infra/kubernetes.yaml")["items"]


@pytest.mark.parametrize("release", ["1.30", "1.37"])
def test_the_manifest_is_valid_and_a_misspelt_one_is_not(release):
    for item in ITEMS:
        kubernetes_validate.validate(item, release, strict=True)
    misspelt = copy.deepcopy(ITEMS[0])
    misspelt["spec"]["template"]["spec"]["containers"][0]["livenessProbe"]["timeoutSecond"] = 5
    with pytest.raises(kubernetes_validate.ValidationError, match="timeoutSecond"):
        kubernetes_validate.validate(misspelt, release, strict=True)


def test_its_containers_run_real_commands_and_are_probed_where_they_listen():
    pods = [item["spec"]["template"]["spec"] for item in ITEMS if item["kind"] == "Deployment"]
    probed = set()
    for pod in pods:
        for container in pod["initContainers"] + pod["containers"]:
            name, *arguments = container["args"]
            given = load(name).make_context(name, arguments).params
            assert given.get("grace", 0) + 10 < pod.get("terminationGracePeriodSeconds", 30)
            if "ports" in container:
                assert container["ports"] == [{"name": "http", "containerPort": given["port"]}]
                assert given["host"] == "0.0.0.0"
                assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http"}
                assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}
                probed.add(name)
    assert probed == {"worker", "serve"}
