"""The scripted engine's HTTP server. `python -m gate.demo.engine` runs it alone."""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from gate.demo.apis import BY_PATH
from gate.demo.apis.reply import SERVER_ERROR, Json, Reply, encode, frame
from gate.demo.generation import Generation
from gate.demo.request import CONTEXT_TOKENS, MODEL, Flavour, RefusalError, read

MAX_BODY_BYTES = 256 << 20
MAX_SCRIPT_IDS = 100_000


class Received(NamedTuple):
    """A generation request as it arrived. `json` is None if the body does not parse."""

    path: str
    headers: Mapping[str, str]
    body: bytes
    json: Any


class Engine:
    """Serve `app`. `requests` keeps the last `history` generation requests."""

    def __init__(
        self,
        flavour: Flavour = "vllm",
        api_key: str | None = None,
        tokens_per_second: float = 0,
        history: int = 100,
    ) -> None:
        self.flavour = flavour
        self.requests: list[Received] = []
        self.running = 0
        self.generated_tokens = 0
        self._api_key = api_key
        self._pause = 1 / tokens_per_second if tokens_per_second > 0 else 0
        self._history = history
        self._attempts: Counter[str | int] = Counter()
        self.app = web.Application(
            middlewares=[self._authenticate],
            client_max_size=MAX_BODY_BYTES,
            handler_args={"handler_cancellation": True, "auto_decompress": False},
        )
        self.app.add_routes(web.post(path, partial(self._generate, api)) for path, api in BY_PATH.items())
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._metrics)

    @web.middleware
    async def _authenticate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guarded = self._api_key and request.path.startswith("/v1")
        if guarded and request.headers.get("Authorization") != f"Bearer {self._api_key}":
            return _json({"error": "Unauthorized"}, 401)
        return await handler(request)

    async def _models(self, _: web.Request) -> web.Response:
        owner = "someone" if self.flavour == "generic" else self.flavour
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": owner}
        return _json({"object": "list", "data": [model | {"max_model_len": CONTEXT_TOKENS}]})

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _metrics(self, _: web.Request) -> web.Response:
        labels = f'{{engine="0",model_name="{MODEL}"}}'
        return web.Response(
            text="# TYPE vllm:num_requests_running gauge\n"
            f"vllm:num_requests_running{labels} {self.running:.1f}\n"
            "# TYPE vllm:generation_tokens_total counter\n"
            f"vllm:generation_tokens_total{labels} {self.generated_tokens:.1f}\n"
        )

    async def _generate(self, api: type[Reply], http: web.Request) -> web.StreamResponse:
        try:
            reply = self._plan(api, self._record(http, await http.read()))
        except RefusalError as refusal:
            return _json(api.error(refusal.status, str(refusal), self.flavour), refusal.status)
        self.running += 1
        try:
            return await (self._stream if reply.request.stream else self._whole)(http, reply)
        finally:
            self.running -= 1

    def _record(self, http: web.Request, body: bytes) -> Any:
        parsed = None
        with suppress(ValueError, RecursionError):
            parsed = json.loads(body)
        self.requests.append(Received(http.path, http.headers, body, parsed))
        if len(self.requests) > self._history:
            del self.requests[0]
        return parsed

    def _plan(self, api: type[Reply], body: Any) -> Reply:
        request = read(body, api.api, self.flavour)
        script = request.script()
        retries = int(request.looks_retried(api.api)) if script.id is None else self._count(script.id)
        script = script.attempt(retries)
        if script.status:
            raise RefusalError(script.status, f"The script asked for status {script.status}.")
        parsed = api.api != "completions"
        choices = [Generation(i, script.choice(i), request, parsed) for i in range(request.n or 1)]
        return api(request, self.flavour, choices)

    def _count(self, script_id: str | int) -> int:
        """How many requests had this id before."""
        self._attempts[script_id] += 1
        if len(self._attempts) > MAX_SCRIPT_IDS:
            del self._attempts[next(iter(self._attempts))]
        return self._attempts[script_id] - 1

    async def _play(self, reply: Reply) -> AsyncIterator[Generation]:
        """Step all choices in turn, and yield each that has something to report."""
        pause = max(choice.script.delay_ms for choice in reply.choices) / 1000 or self._pause
        clock = asyncio.get_running_loop().time
        deadline = clock()
        while active := [choice for choice in reply.choices if not choice.finish]:
            deadline += pause
            await asyncio.sleep(deadline - clock())
            for choice in active:
                before = len(choice.tokens)
                choice.step()
                self.generated_tokens += len(choice.tokens) - before
                if choice.due:
                    yield choice
                if choice.finish == "stall":
                    await asyncio.Event().wait()

    async def _whole(self, http: web.Request, reply: Reply) -> web.StreamResponse:
        async for choice in self._play(reply):
            if choice.finish == "error":
                return _json(reply.error(500, SERVER_ERROR, self.flavour), 500)
            if choice.finish in ("reset", "eof"):
                _hang_up(http)
                break
        return _json(reply.whole())

    async def _stream(self, http: web.Request, reply: Reply) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})

        async def send(events: Iterable[Json | str]) -> bool:
            if data := b"".join(map(frame, events)):
                await response.write(data)
            return bool(data)

        with suppress(ConnectionError):
            await response.prepare(http)
            await send(reply.opening())
            async for choice in self._play(reply):
                await send(reply.progress(choice, *choice.take()))
                if choice.finish == "reset" or (choice.finish == "error" and not await send(reply.failure())):
                    _hang_up(http)
                if choice.finish in ("error", "reset", "eof"):
                    return response
            await send(reply.closing())
        return response


def _json(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def _hang_up(http: web.Request) -> None:
    if http.transport:
        http.transport.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="A scripted stand-in for vLLM. It needs no GPU or model.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--tokens-per-second", type=float, default=0, help="for each request; 0 is no limit")
    args = parser.parse_args()
    engine = Engine(tokens_per_second=args.tokens_per_second, history=0)
    web.run_app(engine.app, host=args.host, port=args.port, access_log=None, backlog=2048)


if __name__ == "__main__":
    main()
