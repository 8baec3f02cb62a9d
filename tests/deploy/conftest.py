import os
import subprocess
import uuid

import pytest


@pytest.fixture
def kubeconfig():
    """Never the user's own cluster: only one that is named for these tests, as `.ci/deploy` does."""
    if path := os.environ.get("LOOP_GATE_TEST_KUBECONFIG"):
        return path
    pytest.skip("LOOP_GATE_TEST_KUBECONFIG names no API server to test against")


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def kubectl(kubeconfig, namespace):
    """Runs kubectl in a new namespace at the `restricted` Pod Security level. A warning is a failure."""

    def run(*args, stdin=None):
        command = [
            "kubectl",
            "--kubeconfig",
            kubeconfig,
            "-n",
            namespace,
            "--warnings-as-errors",
            *map(str, args),
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("create", "namespace", namespace)
    run(
        "label",
        "namespace",
        namespace,
        *(f"pod-security.kubernetes.io/{how}=restricted" for how in ("enforce", "warn")),
    )
    run("wait", "--for=create", "serviceaccount/default")
    yield run
    run("delete", "namespace", namespace, "--wait=false")
