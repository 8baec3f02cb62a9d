"""Starts each relay in front of the engine, on loopback, and reads its CPU time and memory."""

import asyncio
import ctypes
import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from aiohttp.test_utils import unused_port
from prometheus_client.parser import text_string_to_metric_families

from bench.speed.jobs import API_KEY
from bench.speed.scenarios import GATES
from gate.demo.request import MODEL

TRACE_DELAY_SECONDS = 0.2
"""Shorter than the default, so that a run's spans are exported, and paid for, within that run."""

_NGINX = """\
daemon off;
worker_processes 1;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 2m; client_body_buffer_size 2m;
    upstream engine {{ server 127.0.0.1:{engine}; keepalive 1024; }}
    server {{
        listen 127.0.0.1:{port} backlog=2048;
        location / {{
            proxy_pass http://engine;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""
# LiteLLM would download each of these.
LITELLM_LOCAL_TABLES = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"


@dataclass
class Relay:
    name: str
    port: int
    process: subprocess.Popen | None = None
    admin_port: int = 0
    log: Path | None = None
    warm: set[str] = field(default_factory=set)
    """The names of the scenarios that it has been warmed up for."""

    def last_output(self):
        return self.log.read_text(errors="replace")[-500:]

    async def exit_status(self):
        """None if it is running. A process closes its sockets before it ends, so this waits a little."""
        with suppress(subprocess.TimeoutExpired):
            return await asyncio.to_thread(self.process.wait, 5)

    async def ready(self):
        path = "/health/liveliness" if self.name == "litellm" else "/health"
        async with asyncio.timeout(180), aiohttp.ClientSession() as session:
            while not self.process or self.process.poll() is None:
                with suppress(aiohttp.ClientError):
                    async with session.get(f"http://127.0.0.1:{self.port}{path}", raise_for_status=True):
                        return
                await asyncio.sleep(0.1)
        raise ChildProcessError(f"exit status {self.process.returncode}")

    def tree(self):
        if not self.process:
            return []
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    async def shortcuts(self):
        """A gate's counts of requests that it did not watch to a healthy end, in its configured mode."""
        url = f"http://127.0.0.1:{self.admin_port}/metrics"
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            families = text_string_to_metric_families(await response.text())
        return [
            f"{sample.name} {sample.labels} {sample.value:.0f}"
            for family in families
            if family.name in ("loop_gate_requests", "loop_gate_downgraded", "loop_gate_faults")
            for sample in family.samples
            if sample.value and sample.labels.get("outcome") != "healthy"
        ]


def cpu_seconds(processes):
    """User and system time of all their threads, from the kernel's nanosecond clocks."""
    total, clock = 0.0, ctypes.c_int()
    for process in processes:
        if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0:
            total += time.clock_gettime(clock.value)
    return total


@contextmanager
def start(name, program, engine, folder):
    """Run one relay, with its output in `folder/NAME.log`."""
    if name == "direct":
        yield Relay(name, engine)
        return
    port, admin_port, config = unused_port(), unused_port(), folder / f"{name}.yaml"
    program, upstream = Path(program).absolute(), f"http://127.0.0.1:{engine}"
    listen = ["--host", "127.0.0.1", "--port", port]
    env = {key: value for key, value in os.environ.items() if key in ("PATH", "HOME", "PYTHONPATH")}
    if name in GATES:
        config.write_text(f"mode: {name}\n")
        command = [program, "-m", "gate", "serve", "--upstream", upstream, "--engine", "vllm", *listen]
        command += ["--admin-port", admin_port, "--config", config]
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = upstream
        env["OTEL_BSP_SCHEDULE_DELAY"] = f"{TRACE_DELAY_SECONDS * 1000:.0f}"
    elif name == "nginx":
        (folder / "nginx.conf").write_text(_NGINX.format(engine=engine, port=port))
        command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    elif name == "litellm":
        model = {"model": f"hosted_vllm/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "none"}
        config.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": model}]}))
        command = [program, "--config", config, *listen]
        env["LITELLM_MASTER_KEY"] = API_KEY
        env |= {f"LITELLM_LOCAL_{what}": "True" for what in LITELLM_LOCAL_TABLES.split()}
    else:
        command = [program, "--worker-urls", upstream, *listen, "--policy", "round_robin"]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", admin_port, "--log-level", "error"]
    with (
        (folder / f"{name}.log").open("wb") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env, cwd=folder) as process,
    ):
        try:
            yield Relay(name, port, process, admin_port, Path(log.name))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
