"""`deploy/flip` against a real API server, and gates started from the Pods that it stores."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack

import pytest

from tests.deploy.support import BIN, K8S, LOOPING, ROOT, LocalPod, manifest, until

ORIGINAL = manifest("base/config.yaml")["data"]["config.yaml"]

# There is no kubelet to carry out `exec`, so the command runs here, with that pod's admin port.
KUBECTL = """#!/usr/bin/env bash
[ "$3" = exec ] || exec {kubectl} "$@"
[ -f "{folder}/$5" ] || {{ echo "error: unable to upgrade connection" >&2; exit 1; }}
port=$(cat "{folder}/$5")
shift 8
PATH={bin} exec "${{@/#9901/$port}}"
"""


class Cluster:
    """A namespace whose stand-in kubelet refreshes a pod's mount only when its annotations change."""

    def __init__(self, kubectl, kubeconfig, namespace, folder):
        self.kubectl, self.pods = kubectl, {}
        self._namespace, self._folder = namespace, folder
        self._env = {"PATH": f"{folder}:{os.defpath}", "KUBECONFIG": kubeconfig, "HOME": str(folder)}
        (folder / "kubectl").write_text(
            KUBECTL.format(kubectl=shutil.which("kubectl"), folder=folder, bin=BIN)
        )
        (folder / "kubectl").chmod(0o755)

    def start(self, stack, replicas):
        self.kubectl("apply", "-k", K8S / "demo")
        self.kubectl("scale", "deployment/vllm", f"--replicas={replicas}")
        until(lambda: len(self._stored_pods()) == replicas)
        status = {"status": {"initContainerStatuses": [{"name": "loop-gate", "state": {"running": {}}}]}}
        for name, pod in self._stored_pods().items():
            self.pods[name] = stack.enter_context(LocalPod(pod, {"config.yaml": self.config}, self._folder))
            (self._folder / name).write_text(str(self.pods[name].ports[9901]))
            self.kubectl(
                "patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps(status)
            )
        stop = threading.Event()
        kubelet = threading.Thread(target=self._refresh_mounts, args=[stop])
        kubelet.start()
        stack.callback(kubelet.join)
        stack.callback(stop.set)

    @property
    def config(self):
        return json.loads(self.kubectl("get", "configmap/loop-gate", "-o", "json"))["data"]["config.yaml"]

    @config.setter
    def config(self, text):
        self.kubectl("patch", "configmap/loop-gate", "-p", json.dumps({"data": {"config.yaml": text}}))

    def install_locally(self):
        (self._folder / "loop-gate").symlink_to(BIN / "loop-gate")

    def flip(self, *args):
        command = [ROOT / "deploy/flip", *args, "-n", self._namespace]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def _stored_pods(self):
        pods = json.loads(self.kubectl("get", "pods", "-l", "loop-gate/sidecar", "-o", "json"))["items"]
        return {pod["metadata"]["name"]: pod for pod in pods}

    def _refresh_mounts(self, stop):
        while not stop.wait(0.3):
            for name, stored in self._stored_pods().items():
                if stored["metadata"].get("annotations") != self.pods[name].metadata.get("annotations"):
                    self.pods[name].metadata = stored["metadata"]
                    self.pods[name].mount({"config.yaml": self.config})


@pytest.fixture
def cluster(kubectl, kubeconfig, namespace, tmp_path):
    return Cluster(kubectl, kubeconfig, namespace, tmp_path)


@pytest.fixture
def stack(cluster):
    with ExitStack() as stack:
        yield stack


def test_the_flip_and_the_way_back(cluster, stack):
    cluster.start(stack, replicas=2)
    pods = cluster.pods.values()
    assert [pod.ask(LOOPING) for pod in pods] == [(None, "length")] * 2

    status, output = cluster.flip("enforce")

    assert status == 0, output
    assert [pod.ask(LOOPING) for pod in pods] == [("recovered", "stop")] * 2
    assert cluster.config == ORIGINAL.replace("\nmode: shadow", "\nmode: enforce")
    for name, pod in cluster.pods.items():
        assert f"{name}  enforce  {pod.config()['digest']}  in force" in output

    assert cluster.flip("shadow")[0] == 0
    assert [pod.ask(LOOPING) for pod in pods] == [(None, "length")] * 2
    assert cluster.config == ORIGINAL


def test_a_bad_config_changes_nothing(cluster, stack, tmp_path):
    cluster.start(stack, replicas=1)
    (tmp_path / "bad.yaml").write_text("mode: enforce\nretry: {atempts: 2}")

    for args, cause in ([tmp_path / "bad.yaml"], "retry.atempts"), (["enforce", "150"], "enforce_percent"):
        status, output = cluster.flip(*args)

        assert status == 1
        assert f"nothing was changed: bad config: {cause}" in output
        assert cluster.config == ORIGINAL


def test_status_shows_a_pod_that_lags_and_models_that_keep_their_own_mode(cluster, stack):
    cluster.start(stack, replicas=1)
    cluster.config = "mode: enforce\nenforce_percent: 10\nmodels: {big: {mode: enforce}}"

    status, output = cluster.flip("status")

    assert status == 1
    assert "DIFFERS from the ConfigMap" in output
    assert "  shadow  but enforce 10% for big  " in cluster.flip("shadow")[1]
    assert cluster.flip("status")[0] == 0


@pytest.mark.parametrize(
    ("before", "args", "after"),
    [
        ("\ufeffMode : Shadow  # why\r\nhold_seconds: 5", ["off"], 'mode: "off"  # why\nhold_seconds: 5\n'),
        (
            "# mode: off\nmodels:\n  a:\n    mode: off\n",
            ["enforce"],
            "# mode: off\nmodels:\n  a:\n    mode: off\nmode: enforce\n",
        ),
        ("mode: shadow", ["enforce", "10%"], "mode: enforce\nenforce_percent: 10\n"),
    ],
    ids=["typed by hand", "no mode", "a share"],
)
def test_only_the_mode_is_edited_and_with_no_gate_running_a_local_one_checks(cluster, before, args, after):
    cluster.kubectl("create", "configmap", "loop-gate", f"--from-literal=config.yaml={before}")
    assert "cannot check the config" in cluster.flip(*args)[1]
    cluster.install_locally()

    status, output = cluster.flip(*args)

    assert status == 0, output
    assert cluster.config == after


def test_a_file_in_utf16_is_refused_with_the_cure(cluster, tmp_path):
    cluster.install_locally()
    (tmp_path / "mine.yaml").write_text("mode: enforce\n", "utf-16")

    status, output = cluster.flip(str(tmp_path / "mine.yaml"))

    assert (status, "as UTF-8" in output) == (1, True), output


def test_a_running_gate_without_a_configmap_gets_one(cluster, stack):
    cluster.start(stack, replicas=1)
    cluster.kubectl("delete", "configmap/loop-gate")

    status, output = cluster.flip("enforce")

    assert status == 0, output
    assert cluster.config == "mode: enforce\n"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("action", ["enforce", "shadow", "status"])
def test_the_wrong_namespace_is_an_error_and_nothing_is_written(tmp_path, action):
    (tmp_path / "kubectl").write_text(f'#!/bin/sh\necho "$1" >> "{tmp_path}/calls"')
    (tmp_path / "kubectl").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}"}

    done = subprocess.run([ROOT / "deploy/flip", action], env=environment, capture_output=True, text=True)

    assert done.returncode == 1
    assert "check -n" in done.stderr
    assert set((tmp_path / "calls").read_text().split()) == {"get"}
