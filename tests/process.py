"""The real `loop-gate serve` in a process of its own, for tests and benchmarks."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import aiohttp


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def until(probe, seconds=30):
    """The first true result of `probe`, which may be a coroutine function."""
    async with asyncio.timeout(seconds):
        while True:
            result = probe()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class GateProcess:
    def __init__(self, folder):
        self.config, self.log = folder / "config.yaml", folder / "gate.log"
        self.port, self.admin_port = free_port(), free_port()
        self.url, self.admin_url = (f"http://127.0.0.1:{port}" for port in (self.port, self.admin_port))
        self.process = None

    async def admin(self, path):
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", self.admin_url + path) as response:
                return await response.text()
        return None

    async def configure(self, text):
        """Change the config file, and wait until the change is in force."""
        before = await self.admin("/config")
        self.config.write_text(text)

        async def has_changed():
            return await self.admin("/config") != before

        await until(has_changed)

    def generations(self):
        lines = map(json.loads, self.log.read_bytes().split(b"\n")[:-1])
        return [line for line in lines if line["event"] == "generation"]


@contextlib.asynccontextmanager
async def gate_process(upstream, config="", *flags, env=(), **options):
    with tempfile.TemporaryDirectory() as folder:
        gate = GateProcess(Path(folder))
        gate.config.write_text(config)
        with gate.log.open("wb") as log:
            gate.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "gate", "serve", "--upstream", upstream, "--config", gate.config),
                *("--port", str(gate.port), "--admin-port", str(gate.admin_port), *flags),
                env=os.environ | dict(env),
                **{"stdout": log} | options,
            )
        try:
            await until(lambda: gate.admin("/healthz"))
            yield gate
        finally:
            if gate.process.returncode is None:
                gate.process.terminate()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(gate.process.wait(), 10)
            if gate.process.returncode is None:
                gate.process.kill()
                await gate.process.wait()
