"""The handler for the model's port: generation requests are followed, and all else is relayed."""

import time

import orjson
from aiohttp import HttpVersion11, hdrs, web

from gate.dialects import DIALECTS, Dialect
from gate.proxy import websocket
from gate.proxy.client import Client
from gate.proxy.exchange import Exchange, Services
from gate.proxy.pump import Pump
from gate.proxy.settling import Settling
from gate.proxy.upstream import FAILURES
from gate.recovery.reader import Passage
from gate.reload import LiveConfig
from gate.telemetry import metrics

_UNREACHABLE = orjson.dumps(
    DIALECTS["/v1/chat/completions"].error(502, "loop-gate: the engine cannot be reached")
)


class Gateway:
    def __init__(self, services: Services, config: LiveConfig) -> None:
        self.services = services
        self.config = config
        self.drains = 0
        """While any is waiting, replies close their connections."""
        self.generations = 0
        self.last_generation_at = 0.0
        self._relays = 0
        self._settling = Settling()

    @property
    def is_idle(self) -> bool:
        """WebSockets do not count: they may never end."""
        return not (self.generations or self._relays) and self._settling.is_idle

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if not path.startswith("/"):
            return web.Response(status=400, text="loop-gate: the request's target must be a path")
        try:
            if websocket.is_wanted(request):
                return await websocket.bridge(request, self.services.upstream)
        except FAILURES:
            return web.Response(status=502, body=_UNREACHABLE, content_type="application/json")
        client = Client(request, lambda: self.drains > 0)
        if (
            request.version >= HttpVersion11
            and request.headers.get(hdrs.EXPECT, "").lower() == "100-continue"
        ):
            client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if request.method == hdrs.METH_POST and (dialect := DIALECTS.get(path)):
                await self._generate(client, dialect)
            else:
                await self._relay(client)
        except ConnectionError:  # the client has gone
            client.transport.close()
        return client.response if client.response is not None else web.Response(status=499)

    async def _generate(self, client: Client, dialect: Dialect) -> None:
        exchange = Exchange(self.services, self.config.current, dialect, client)
        self.generations += 1
        try:
            await exchange.run()
        finally:
            self.generations -= 1
            self.last_generation_at = time.monotonic()
            self._settling.add(exchange)

    async def _relay(self, client: Client) -> None:
        request, upstream = client.request, self.services.upstream
        body = request.content.iter_any() if request.body_exists else None
        self._relays += 1
        try:
            try:
                source = await upstream.send(request, upstream.headers_of(request), body)
            except OSError:
                metrics.UPSTREAM_ERRORS.inc()
                await client.respond(502, _UNREACHABLE)
                return
            try:
                await client.begin(source, {})
                is_broken = await Pump(source, Passage(), client).run()
            finally:
                source.release()
            await client.finish(is_broken=is_broken)
        finally:
            self._relays -= 1
