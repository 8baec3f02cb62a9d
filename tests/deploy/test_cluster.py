"""The manifests, and inject's output, before a real API server."""

import json

import pytest

from gate.inject import sidecar
from tests.deploy.support import K8S, until
from tests.inject.support import SAMPLES, run

KUSTOMIZATIONS = sorted(path.parent for path in K8S.rglob("kustomization.yaml"))


def pods_with_a_gate(kubectl):
    """A Pod exists only once it has passed admission."""
    return until(
        lambda: json.loads(kubectl("get", "pods", "-l", f"{sidecar.LABEL}=true", "-o", "json"))["items"]
    )


def stand_in_for_the_operators(kubectl, kind):
    name = f"{kind.lower()}s.monitoring.coreos.com"
    if kubectl("get", "crd", name, "--ignore-not-found"):
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
    }
    kubectl("create", "-f", "-", stdin=json.dumps(crd | {"spec": spec}))
    kubectl("wait", "--for=condition=Established", f"crd/{name}")


def test_the_default_needs_no_crd_or_rbac_and_its_pod_is_admitted(kubectl):
    created = kubectl("apply", "-k", K8S, "-o", "name").split()

    assert sorted(created) == ["configmap/loop-gate", "deployment.apps/vllm", "service/vllm"]
    assert pods_with_a_gate(kubectl)[0]["spec"]["initContainers"][0]["restartPolicy"] == "Always"


@pytest.mark.parametrize("folder", KUSTOMIZATIONS, ids=lambda folder: folder.name)
def test_every_kustomization_applies_and_then_has_nothing_to_change(kubectl, folder):
    if folder.name == "monitoring":
        for kind in ("PodMonitor", "PrometheusRule"):
            stand_in_for_the_operators(kubectl, kind)

    kubectl("apply", "-k", folder)

    assert kubectl("diff", "-k", folder) == ""


def test_the_demo_asks_for_no_gpu_and_sends_its_traces_to_jaeger(kubectl):
    kubectl("apply", "-k", K8S / "demo")

    spec = pods_with_a_gate(kubectl)[0]["spec"]
    assert "gpu" not in json.dumps(spec)
    assert {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://jaeger:4318"} in spec["initContainers"][
        0
    ]["env"]
    assert "4318" in kubectl("get", "service/jaeger")


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_injected_pods_are_admitted(kubectl, path):
    kubectl("apply", "-f", "-", stdin=run(path.read_bytes())[0])

    assert len(pods_with_a_gate(kubectl)) == 1


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_what_is_already_running_can_be_injected_and_taken_back(kubectl, form):
    originals = [f"--filename={path}" for path in SAMPLES if path.stem != "pod"]
    kubectl("apply", *originals)

    def live():
        return kubectl("get", "deployments,statefulsets", "--show-managed-fields", "-o", form)

    kubectl("apply", "-f", "-", stdin=run(live())[0])
    injected = live()
    kubectl("apply", *originals)

    assert run(injected)[0].count("image: loop-gate:") == 2
    assert injected.count("gate-admin") >= 2
    assert "loop-gate" not in kubectl("get", "deployments,statefulsets", "-o", "yaml")
