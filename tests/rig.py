"""Requests, scripts and replies, as the proxy's tests talk about them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from prometheus_client import REGISTRY

from tests.process import until

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
APIS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)

LAP = "Wait, let me check. "
THOUGHT = "<think>\nLet me see.\n</think>\n\n"
START = "The first findings are sound:\n"
HEALTHY = {"text": THOUGHT + "Hello there."}
REASONING_LOOP = {"text": "<think>\n" + START, "loop": LAP}
ANSWER_LOOP = {"text": THOUGHT + START, "loop": LAP}
PROSE = " ".join(f"word{n * 7919 % 10007}{'abcdefg'[n % 7]}" for n in range(400))
USAGE = {"stream": True, "stream_options": {"include_usage": True}}

_USER = [{"role": "user", "content": "Hi"}]
_PROMPTS = {
    CHAT: {"messages": _USER, "max_tokens": 8000},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 8000},
    RESPONSES: {"input": "Hi", "max_output_tokens": 8000},
    MESSAGES: {"messages": _USER, "max_tokens": 8000},
}
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "weather", "parameters": _SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "weather", "parameters": _SCHEMA}],
    MESSAGES: [{"name": "weather", "input_schema": _SCHEMA}],
}
_ids = iter(range(1 << 60))


def attempts(*scripts):
    """A script that plays these in turn, one for each attempt; the last serves all further ones."""
    script = None
    for earlier in reversed(scripts):
        script = earlier | ({"retry": script} if script else {})
    return script | {"id": f"{id(_ids)}-{next(_ids)}"}


def call(arguments):
    return f'<tool_call>\n{{"name": "weather", "arguments": {arguments}}}\n</tool_call>'


def request(script, path=CHAT, **fields):
    return {"model": "scripted", **_PROMPTS[path], **fields, "vllm_xargs": {"script": json.dumps(script)}}


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"loop_gate_{name}", labels) or 0


@dataclass
class Answer:
    status: int
    headers: Any
    body: bytes
    is_complete: bool

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.body.split(b"\n") if line.startswith(b"data: {")]

    @property
    def choices(self):
        """Of a chat or completions reply, streamed or whole."""
        bodies = [self.json] if self.body.startswith(b"{") else self.events
        return [choice for body in bodies for choice in body.get("choices", ())]

    def text(self, key="content"):
        return "".join((c.get("delta") or c.get("message") or c).get(key) or "" for c in self.choices)

    @property
    def finish(self):
        (choice,) = (choice for choice in self.choices if choice.get("finish_reason"))
        return choice["finish_reason"], choice.get("stop_reason")

    @property
    def mark(self):
        """The outcome and the attempts, of a request that looped."""
        if "X-Loop-Gate" in self.headers:
            return self.headers["X-Loop-Gate"], int(self.headers["X-Loop-Gate-Attempts"])
        marks = [tuple(event["loop_gate"].values()) for event in self.events if "loop_gate" in event]
        assert len(marks) <= 1
        return marks[0] if marks else None


CUT = ("length", "repetition_detected")


async def post(session, url, body, headers=()):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Content-Type": "application/json", **dict(headers)}
    async with session.post(url, data=data, headers=headers) as response:
        received = bytearray()
        try:
            async for data in response.content.iter_any():
                received += data
        except aiohttp.ClientError:
            return Answer(response.status, response.headers, bytes(received), is_complete=False)
        return Answer(response.status, response.headers, bytes(received), is_complete=True)


@dataclass
class Rig:
    running: Any
    session: aiohttp.ClientSession
    engine: Any
    upstream: str
    config: Path
    logs: list
    spans: Any

    @property
    def url(self):
        return f"http://127.0.0.1:{self.running.port}"

    async def ask(self, script, path=CHAT, headers=(), **fields):
        return await self.post(path, request(script, path, **fields), headers)

    async def post(self, path, body, headers=()):
        return await post(self.session, self.url + path, body, headers)

    async def admin(self, path):
        async with self.session.get(f"http://127.0.0.1:{self.running.admin_port}{path}") as response:
            return Answer(response.status, response.headers, await response.read(), is_complete=True)

    async def logged(self):
        """The log line of the last generation."""
        await until(lambda: self.running.gateway.is_idle)
        return [line for line in self.logs if line["event"] == "generation"][-1]

    @property
    def sent(self):
        """The requests that reached the scripted engine."""
        return [received.json for received in self.engine.requests]
