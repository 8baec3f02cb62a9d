"""The admin port. Nothing here changes the config or stops traffic."""

import asyncio
import time

import orjson
from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from gate.proxy.gateway import Gateway
from gate.telemetry import metrics

QUIET_SECONDS = 5.0
"""How long `/drain` wants no generation in flight: the time that endpoints take to update."""


class Admin:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.app = web.Application()
        self.app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/metrics", self._metrics),
                web.get("/config", self._config),
                web.get("/drain", self._drain),
                web.post("/drain", self._drain),
            ]
        )

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        url = self._gateway.services.upstream.url
        try:
            async with asyncio.timeout(1):
                _reader, writer = await asyncio.open_connection(url.host, url.port)
        except OSError:
            return web.Response(status=503, text="the engine accepts no connections\n")
        writer.close()
        return web.Response(text="ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        budget = self._gateway.services.budget
        metrics.IN_FLIGHT.set(self._gateway.generations)
        metrics.RETRIES_IN_FLIGHT.set(budget.retries)
        metrics.KEPT_BYTES.set(budget.kept_bytes)
        return web.Response(body=generate_latest(), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})

    async def _config(self, _: web.Request) -> web.Response:
        live, engine = self._gateway.config, self._gateway.services.engine
        status = {
            "mode": live.current.default.mode,
            "digest": live.current.digest,
            "error": live.error,
            "engine": engine.kind,
            "note": engine.note,
            "settings": live.current.as_dict(),
        }
        body = orjson.dumps(status, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        return web.Response(body=body, content_type="application/json")

    async def _drain(self, _: web.Request) -> web.Response:
        gateway, began = self._gateway, time.monotonic()
        gateway.drains += 1
        try:
            while gateway.generations or _seconds_since(began, gateway.last_generation_at) < QUIET_SECONDS:
                await asyncio.sleep(0.05)
        finally:
            gateway.drains -= 1
        return web.Response(text="drained\n")


def _seconds_since(*moments: float) -> float:
    return time.monotonic() - max(moments)
