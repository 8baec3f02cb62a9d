"""The scripted engine with the real `loop-gate serve` in front of it, on free loopback ports."""

import asyncio
import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from gate.demo.engine import Engine
from gate.errors import UserError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 20


class Stage:
    def __init__(self, engine: Engine, folder: Path, session: aiohttp.ClientSession) -> None:
        self.engine = engine
        self.session = session
        self.config = folder / "config.yaml"
        self.log = folder / "gate.log"
        with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
            self._port, self._admin_port = first.getsockname()[1], second.getsockname()[1]
        self.url, self.admin_url = f"http://{HOST}:{self._port}", f"http://{HOST}:{self._admin_port}"

    async def start_gate(self, upstream: str) -> None:
        """Start in shadow mode."""
        self._write_config("shadow")
        with self.log.open("wb") as log:
            self._gate = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gate", "serve", "--upstream", upstream, "--host", HOST),
                *("--port", str(self._port), "--admin-port", str(self._admin_port), "--config", self.config),
                stdout=log,
            )

    async def stop_gate(self) -> None:
        with suppress(ProcessLookupError):
            self._gate.kill()  # a graceful stop would wait for a loop that someone left running
        await self._gate.wait()

    async def ready(self) -> None:
        await self._until("become ready", lambda: self._admin("/readyz"))

    async def flip(self, mode: str) -> None:
        """Edit the config file, and wait until the gate says that it is in force."""

        async def in_force() -> bool:
            return f'mode="{mode}"' in "".join(
                line for line in (await self._admin("/metrics") or "").splitlines() if "config_info{" in line
            )

        self._write_config(mode)
        await self._until("reload its config", in_force)

    async def logged(self, mode: str) -> dict[str, Any]:
        """The gate's log line for its first generation in this mode."""

        async def find() -> dict[str, Any] | None:
            lines = map(json.loads, self.log.read_bytes().split(b"\n")[:-1])
            return next(
                (line for line in lines if (line["event"], line.get("mode")) == ("generation", mode)), None
            )

        line: dict[str, Any] = await self._until("log the request", find)
        return line

    def _write_config(self, mode: str) -> None:
        draft = self.config.with_suffix(".new")
        draft.write_text(f"mode: {mode}\n")
        draft.replace(self.config)

    async def _admin(self, path: str) -> str | None:
        with suppress(aiohttp.ClientError):
            async with self.session.get(self.admin_url + path, raise_for_status=True) as response:
                return await response.text()
        return None

    async def _until(self, what: str, probe: Callable[[], Awaitable[Any]]) -> Any:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while self._gate.returncode is None:
                    if result := await probe():
                        return result
                    await asyncio.sleep(0.05)
        raise UserError(f"the demo's gate did not {what}. Its log:\n{self.log.read_text()}")


@asynccontextmanager
async def staged(engine: Engine) -> AsyncIterator[Stage]:
    """Both servers, until the block ends."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loop-gate-demo-")))
        runner = web.AppRunner(engine.app, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, 0).start()
        stage = Stage(engine, folder, await stack.enter_async_context(aiohttp.ClientSession()))
        await stage.start_gate(f"http://{HOST}:{runner.addresses[0][1]}")
        stack.push_async_callback(stage.stop_gate)
        await stage.ready()
        yield stage
