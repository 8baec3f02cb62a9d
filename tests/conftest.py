"""Fixtures: the real gate, in this process, in front of the scripted engine or any other app."""

import contextlib
import os

import aiohttp
import pytest
import structlog
from aiohttp import web
from hypothesis import settings
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from yarl import URL

from gate.demo.engine import Engine
from gate.proxy.server import serving
from gate.reload import LiveConfig
from gate.telemetry.tracing import Tracing
from tests.rig import Rig

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.register_profile("deep", deadline=None, database=None, max_examples=20_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def listen(stack):
    """Serve an app, or one handler for every path, and return its URL."""

    async def listen(app, **site_options):
        if not isinstance(app, web.Application):
            handler, app = app, web.Application(client_max_size=1 << 30)
            app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=0.1,
            max_field_size=1 << 20,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048, **site_options).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    return listen


@pytest.fixture
def start(stack, listen, tmp_path):
    """Start a gate. `upstream` is an `Engine`, a handler or a URL; the default is a scripted vLLM."""

    async def start(config="mode: enforce", upstream=None, kind=None):
        engine = upstream = upstream or Engine()
        if not isinstance(upstream, str):
            upstream = await listen(getattr(engine, "app", engine))
        path, spans = tmp_path / "config.yaml", InMemorySpanExporter()
        path.write_text(config)
        logs = stack.enter_context(structlog.testing.capture_logs())
        gate = serving(
            URL(upstream), LiveConfig(path), engine=kind, tracing=Tracing(SimpleSpanProcessor(spans))
        )
        running = await stack.enter_async_context(gate)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)
        return Rig(running, await stack.enter_async_context(session), engine, upstream, path, logs, spans)

    return start


@pytest.fixture(params=["shadow", "enforce"])
def mode(request):
    """The config for each mode that watches."""
    return f"mode: {request.param}\n"
