"""An engine that costs next to nothing: it replays the scripted engine's bytes, encoded once.

It is also the sink for the gate's traces.
"""

import asyncio
from time import perf_counter

import httptools
import orjson

from bench.speed.jobs import MARKER
from gate.demo.apis import BY_PATH
from gate.demo.apis.reply import encode, frame
from gate.demo.generation import Generation
from gate.demo.request import CONTEXT_TOKENS, MODEL, read
from gate.proxy.connection import LAST_CHUNK, chunk

_MODELS = {"data": [{"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": CONTEXT_TOKENS}]}


class Engine:
    def __init__(self):
        self.jobs = {}
        self.trace_exports = 0
        self._replies = {}

    def reply(self, path, body, job):
        """The writes of a reply's body, each as (tokens so far, characters so far, bytes)."""
        api = BY_PATH[path]
        request = read(orjson.loads(body), api.api, "vllm")
        if not job.scenario.honour_interval:
            request.stream_interval = None
        options = (request.stream, request.stream_interval, request.return_token_ids, request.stream_options)
        key = (path, job.script, job.scenario.prompt_bytes, repr(options))
        if key not in self._replies:
            choice = Generation(0, job.script, request, parsed=api.api != "completions")
            reply = api(request, "vllm", [choice])
            self._replies[key] = list((_streamed if request.stream else _whole)(reply, choice))
        return request.stream, self._replies[key]


def _streamed(reply, choice):
    def chunks(events):
        return [chunk(frame(event)) for event in events]

    chars = 0
    # vLLM sends its opening with the first token, and each event in a write of its own.
    yield from ((1, 0, data) for data in chunks(reply.opening()))
    while not choice.finish:
        choice.step()
        if choice.due:
            pieces, ids = choice.take()
            if events := chunks(reply.progress(choice, pieces, ids)):
                yield from ((len(choice.tokens), chars, data) for data in events[:-1])
                chars += sum(len(piece.text) for piece in pieces if piece.kind != "name")
                yield len(choice.tokens), chars, events[-1]
    yield from ((len(choice.tokens), chars, data) for data in [*chunks(reply.closing()), LAST_CHUNK])


def _whole(reply, choice):
    while not choice.finish:
        choice.step()
    yield 0, 0, encode(reply.whole())  # at once: waiting costs a relay nothing


class Connection(asyncio.Protocol):
    """The engine's end of one connection."""

    def __init__(self, engine):
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._url, self._body = b"", []

    def on_url(self, url):
        self._url += url

    def on_body(self, data):
        self._body.append(data)

    def on_message_complete(self):
        arrived, path = perf_counter(), self._url.decode().partition("?")[0]
        body, self._body = b"".join(self._body), []
        self._keep_alive = self._parser.should_keep_alive()
        marker = MARKER.search(body) if path in BY_PATH else None
        if job := marker and self._engine.jobs.get(int(marker[1])):
            job.arrived = arrived
            stream, writes = self._engine.reply(path, body, job)
            self._head(None if stream else len(writes[0][2]))
            self._play(job, writes, 0, self._loop.time())
        else:
            self._engine.trace_exports += path == "/v1/traces"
            answer = orjson.dumps(_MODELS) if path == "/v1/models" else b""
            self._head(len(answer))
            self._transport.write(answer)
            self._end()

    def _head(self, length):
        if length is None:
            head = "content-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n"
        else:
            head = f"content-type: application/json\r\ncontent-length: {length}\r\n"
        close = "" if self._keep_alive else "connection: close\r\n"
        self._transport.write(f"HTTP/1.1 200 OK\r\nserver: uvicorn\r\n{head}{close}\r\n".encode())

    def _play(self, job, writes, start, began):
        rate = job.scenario.rate
        for index in range(start, len(writes)):
            tokens, chars, data = writes[index]
            if self._transport.is_closing():
                return
            if rate and index > start and tokens > writes[index - 1][0]:
                self._loop.call_at(began + (tokens - 1) / rate, self._play, job, writes, index, began)
                return
            job.written.append((perf_counter(), chars))
            self._transport.write(data)
        self._end()

    def _end(self):
        if not self._keep_alive:
            self._transport.close()
