"""One request: its body, the reply that the engine will give, and what both ends saw of it."""

import json
import re
import secrets
from dataclasses import dataclass, field
from functools import cache
from itertools import count, cycle, islice

import orjson

from bench.speed.client import Receipt
from bench.speed.scenarios import Scenario
from bench.speed.texts import CHARS
from gate.demo.request import MODEL
from gate.demo.script import Script

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
MARKER = re.compile(rb"\[job (\d+)\]")
"""In the prompt, which is all that every relay passes on."""
API_KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without one."""

_MESSAGE_CHARS = 5_000
_TOOL = {"name": "save", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}
_numbers = count()


@dataclass
class Job:
    number: int
    scenario: Scenario
    request: bytes
    script: Script
    expected: str
    """Reasoning, answer and arguments, joined."""
    # At the engine.
    arrived: float = 0
    written: list[tuple[float, int]] = field(default_factory=list)
    """The time of each write, and the characters of text written by then."""
    receipt: Receipt | None = None
    """What the client saw."""


def plan(scenario, texts):
    """The jobs of each client."""
    turns = count()
    return [
        [_job(scenario, texts, next(turns) % len(texts)) for _ in range(scenario.requests)]
        for _ in range(scenario.clients)
    ]


def _job(scenario, texts, turn):
    number = next(_numbers)
    others = islice(cycle(texts), turn + 1, turn + 2 + scenario.prompt_bytes // CHARS)
    prompt = "".join(others).encode()[: scenario.prompt_bytes].decode(errors="ignore")
    body = orjson.dumps(_body(scenario, f"[job {number}] {prompt}"))
    head = (
        f"POST {PATHS[scenario.api]} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: bench\r\nAccept: */*\r\n"
        f"Authorization: Bearer {API_KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    script, expected = _output(texts[turn], scenario.tokens, scenario.api, scenario.tools)
    return Job(number, scenario, head.encode() + body, script, expected)


def _body(scenario, prompt):
    body = {"model": MODEL, "stream": scenario.stream}
    if scenario.api == "completions":
        return body | {"prompt": prompt, "max_tokens": 60_000}
    pieces = [prompt[start : start + _MESSAGE_CHARS] for start in range(0, len(prompt), _MESSAGE_CHARS)]
    messages = [
        {"role": "user" if (len(pieces) - index) % 2 else "assistant", "content": piece}
        for index, piece in enumerate(pieces)
    ]
    if scenario.api == "responses":
        return body | {"input": messages}
    if scenario.tools:
        body["tools"] = [{"type": "function", "function": _TOOL}]
    return body | {"messages": messages, "max_tokens": 60_000}


@cache
def _output(text, length, api, tools):
    """Half reasoning; then half answer, or a call that holds it."""
    tokens = list(islice(Script(text).tokens(), length))
    thought, answer = "".join(tokens[: length // 2]), "".join(tokens[length // 2 :])
    if api == "completions":
        return Script(thought + answer), thought + answer
    if tools:
        arguments = json.dumps({"text": answer}, ensure_ascii=False)
        call = f'<tool_call>\n{{"name": "save", "arguments": {arguments}}}\n</tool_call>'
        return Script(f"<think>{thought}</think>{call}"), thought + arguments
    return Script(f"<think>{thought}</think>{answer}"), thought + answer
