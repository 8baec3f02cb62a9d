"""A pod's containers as processes on loopback, started and stopped in the kubelet's order."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from urllib.request import ProxyHandler, Request, build_opener

from tests.inject.support import load_all

ROOT = Path(__file__).parents[2]
K8S = ROOT / "deploy/k8s"
BIN = Path(sys.executable).parent
LOOPING, HEALTHY = "How often does this loop run?", "Say hello."

_open = build_opener(ProxyHandler({})).open


def manifest(path):
    return load_all((K8S / path).read_text())[0]


def demo_pod():
    """The base pod with the demo engine's command, for tests that have no kustomize."""
    pod = manifest("base/deployment.yaml")["spec"]["template"] | {
        "metadata": {"name": "vllm", "namespace": "test"}
    }
    pod["spec"]["containers"][0] |= manifest("demo/engine.yaml")["spec"]["template"]["spec"]["containers"][0]
    return pod


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def get(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with _open(request, timeout=120) as response:
        return response.read().decode(), response.headers


def until(condition, seconds=90):
    """Poll until the condition gives something true. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise TimeoutError(condition)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def chat(prompt, **fields):
    return {"model": "demo", "messages": [{"role": "user", "content": prompt}], "max_tokens": 500, **fields}


class LocalPod(ExitStack):
    """Runs the manifest's commands, environment, probes and hook. Only addresses and paths are swapped."""

    def __init__(self, pod, config_data, folder):
        super().__init__()
        self.metadata, spec = pod["metadata"], pod["spec"]
        (self._gate,), (self._engine,) = spec["initContainers"], spec["containers"]
        self.ports = dict(zip((8000, 8001, 9901), free_ports(3), strict=True))
        self._folder = Path(mkdtemp(dir=folder))
        self._swaps = {str(old): str(new) for old, new in self.ports.items()}
        self._swaps |= {"0.0.0.0": "127.0.0.1", "jaeger:4318": f"127.0.0.1:{self.ports[8001]}"}
        for mount in self._gate["volumeMounts"]:
            (self._folder / mount["name"]).mkdir()
            self._swaps[mount["mountPath"]] = str(self._folder / mount["name"])
        (volume,) = (v["name"] for v in spec["volumes"] if v.get("configMap", {}).get("name") == "loop-gate")
        self._mount = self._folder / volume
        self.mount(config_data)

    def __enter__(self):
        try:
            self.gate = self._start(self._gate)
            self.engine = self._start(self._engine)
            until(lambda: self._call(self._engine["readinessProbe"]))
        except BaseException:
            self.close()
            raise
        return self

    def url(self, port, path):
        return f"http://127.0.0.1:{self.ports[port]}{path}"

    def config(self):
        return json.loads(get(self.url(9901, "/config"))[0])

    def ask(self, prompt, **fields):
        """The gate's mark on the reply, and the reply's finish reason."""
        text, headers = get(self.url(8000, "/v1/chat/completions"), chat(prompt, **fields))
        return headers["X-Loop-Gate"], json.loads(text)["choices"][0]["finish_reason"]

    def mount(self, data):
        """As the kubelet does: a new folder, and a swap of the `..data` link that the files point through."""
        version = Path(mkdtemp(prefix="..", dir=self._mount))
        for name, text in data.items():
            (version / name).write_text(text)
            with suppress(FileExistsError):
                (self._mount / name).symlink_to(f"..data/{name}")
        (self._mount / "..new").symlink_to(version.name)
        (self._mount / "..new").replace(self._mount / "..data")

    def delete(self, *, hook=True):
        """Hook, engine, then sidecar. vLLM aborts its requests on SIGTERM, so a kill stands in."""
        if hook:
            self._call(self._engine["lifecycle"]["preStop"])
        self.engine.kill()
        self.engine.wait()
        self.gate.terminate()
        return self.gate.wait()

    def _call(self, action):
        return get(self.url(action["httpGet"]["port"], action["httpGet"]["path"]))

    def _swap(self, text):
        return re.sub("|".join(map(re.escape, self._swaps)), lambda match: self._swaps[match[0]], text)

    def _start(self, container):
        env = {"PATH": f"{BIN}:{os.defpath}"}
        for entry in container.get("env", []):
            if field := entry.get("valueFrom", {}).get("fieldRef"):
                env[entry["name"]] = self.metadata[field["fieldPath"].removeprefix("metadata.")]
            elif "value" in entry:
                env[entry["name"]] = re.sub(
                    r"\$\((\w+)\)", lambda match: env[match[1]], self._swap(entry["value"])
                )
        command = [self._swap(item) for item in container["command"] + container["args"]]
        log = self.enter_context((self._folder / f"{container['name']}.log").open("w"))
        process = self.enter_context(running(command, env=env, cwd=self._folder, stdout=log))
        until(lambda: self._call(container["startupProbe"]))
        return process
