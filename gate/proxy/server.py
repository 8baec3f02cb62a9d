"""Opens the two ports, and closes them without losing a request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from gate.dialects.call import EngineKind
from gate.errors import UserError
from gate.proxy.admin import Admin
from gate.proxy.engine import Engine
from gate.proxy.exchange import Services
from gate.proxy.gateway import Gateway
from gate.proxy.upstream import Upstream
from gate.reload import LiveConfig
from gate.telemetry.tracing import Tracing

BACKLOG = 4096
MAX_HEADER_BYTES = 64 << 10
MAX_HEADERS = 512
TIDY_SECONDS = 60
READ_BUFFER_BYTES = 1 << 20
"""Of a request's body that the engine has not taken yet; aiohttp stops reading at twice this."""


@dataclass(frozen=True)
class Running:
    gateway: Gateway
    port: int
    admin_port: int


@contextlib.asynccontextmanager
async def serving(
    url: URL,
    config: LiveConfig,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    admin_port: int = 0,
    engine: EngineKind | None = None,
    tracing: Tracing | None = None,
) -> AsyncIterator[Running]:
    """Serve until the block ends; then take no new connection, and let running requests finish."""
    async with contextlib.AsyncExitStack() as stack:
        upstream = Upstream(url)
        stack.push_async_callback(upstream.close)
        gateway = Gateway(Services(upstream, Engine(upstream, engine), tracing), config)
        stack.callback(gateway.services.samples.close, 2)
        server = web.Server(
            gateway.handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=READ_BUFFER_BYTES,
        )
        admin = web.AppRunner(
            Admin(gateway).app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1
        )
        site = await _listen(stack, web.ServerRunner(server, shutdown_timeout=0.5), host, port)
        # Only now, since a probe that passes lets traffic in.
        admin_site = await _listen(stack, admin, host, admin_port)
        for chore in (config.follow(), _tidy_samples(gateway)):
            stack.callback(asyncio.create_task(chore).cancel)
        yield Running(gateway, site.port, admin_site.port)
        await site.stop()
        gateway.drains += 1
        await asyncio.sleep(0.05)  # a request that was just accepted may not have reached its handler
        while not gateway.is_idle or _has_unsent_bytes(server):
            await asyncio.sleep(0.02)


async def _listen(
    stack: contextlib.AsyncExitStack, runner: web.BaseRunner, host: str, port: int
) -> web.TCPSite:
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site = web.TCPSite(runner, host, port, backlog=BACKLOG)
    try:
        await site.start()
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error}") from None
    return site


def _has_unsent_bytes(server: web.Server) -> bool:
    return any(c.transport and c.transport.get_write_buffer_size() for c in server.connections)


async def _tidy_samples(gateway: Gateway) -> None:
    while True:
        config = gateway.config.current
        for settings in {policy.samples for policy in (config.default, *config.models.values())}:
            gateway.services.samples.tidy(settings)
        await asyncio.sleep(TIDY_SECONDS)
