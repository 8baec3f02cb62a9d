"""The loads that the benchmark runs, and the relays that each is run against."""

from dataclasses import dataclass, replace
from typing import Literal

GATES = ("shadow", "enforce")
RELAYS = ("direct", "nginx", "vllm-router", "litellm", *GATES)

Figure = Literal["token", "request", "delay", "memory"]


@dataclass(frozen=True)
class Scenario:
    name: str
    figures: tuple[Figure, ...]
    relays: tuple[str, ...] = RELAYS
    api: str = "chat"
    stream: bool = True
    tools: bool = False
    clients: int = 128
    requests: int = 1
    """Sent by each client, one after the other, on one connection."""
    ramp_seconds: float = 0.5
    """The clients start evenly over this time."""
    tokens: int = 120
    rate: float = 50
    """Tokens a second in each reply. 0 is no pause."""
    prompt_bytes: int = 500
    honour_interval: bool = True
    """Whether the engine batches tokens when asked for `stream_interval`, as vLLM 0.36 does."""
    twin: str | None = None
    """For whole replies, the streamed scenario whose nginx figure is the yardstick."""
    runs: int = 1
    """In each round. A short run is at the mercy of whatever else the machine is doing."""


def _other_kinds(chat):
    yield replace(chat, name="tools", tools=True)
    for api in ("completions", "responses", "messages"):
        yield replace(chat, name=api, api=api)


def _streams():
    yield Scenario("chat-128", ("token", "delay"))
    other = Scenario("", ("token",), ("nginx", *GATES))
    for kind in _other_kinds(other):
        yield replace(kind, name=f"{kind.name}-128")
    # The detector's long windows fill only after thousands of tokens.
    yield replace(other, name="chat-long", clients=8, tokens=3000, rate=1000, ramp_seconds=0.05)
    yield Scenario("chat-1", ("delay",), clients=1, requests=7, tokens=8, runs=9)
    crowd = Scenario("chat-1000", ("memory", "delay"), ("direct", *other.relays), clients=1000)
    yield replace(crowd, tokens=150, rate=12, ramp_seconds=3)


def _whole_replies():
    for streamed in _streams():
        if streamed.name.endswith("-128"):
            name = streamed.name.replace("-128", "-whole")
            whole = replace(
                streamed, name=name, figures=("token",), stream=False, tokens=150, twin=streamed.name
            )
            yield replace(whole, relays=GATES)
            if name == "chat-whole":
                yield replace(
                    whole, name="chat-whole-no-interval", relays=("enforce",), honour_interval=False
                )


def _requests():
    chat = Scenario("chat", ("request",), RELAYS[1:], clients=1, requests=60, tokens=6, rate=0, runs=3)
    for kind in (chat, *_other_kinds(replace(chat, relays=("litellm", *GATES)))):
        for size, prompt_bytes in {"small": 500, "1mb": 1_000_000}.items():
            streamed = replace(kind, name=f"{kind.name}-{size}", prompt_bytes=prompt_bytes)
            yield streamed
            yield replace(streamed, name=f"{streamed.name}-whole", stream=False)


SCENARIOS = {scenario.name: scenario for scenario in (*_streams(), *_whole_replies(), *_requests())}
