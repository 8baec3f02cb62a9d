"""What every dialect provides, and what they have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import orjson

from gate.dialects.call import Call

Json = dict[str, Any]
Piece = tuple[int, str, str]
"""A choice's index, a channel (reasoning, answer or tool) and text."""

_REMOTE_STATE = ("kv_transfer_params", "ec_transfer_params", "bootstrap_host", "bootstrap_room")


class UnfaithfulError(Exception):
    """The stream does not show what the engine's own whole reply would have been."""


@dataclass(slots=True)
class Reading:
    """What the events of one attempt have said so far."""

    pieces: list[Piece] = field(default_factory=list)
    """Text that the reader's owner has not taken yet."""
    hidden_ids: list[int] = field(default_factory=list)
    """Likewise, tokens that gave no text because the engine's parser held it back."""
    finish: str | None = None
    capped: bool = False
    aborted: bool = False
    """The engine gave the generation up, as it does while it shuts down."""
    error: tuple[int, Json] | None = None
    """An error after the 200, as the status and body that it would have had before."""
    input_tokens: int | None = None
    output_tokens: int | None = None

    def call(self, choice: int, name: str | None, arguments: str | None) -> None:
        if text := call_text(name, arguments):
            self.pieces.append((choice, "tool", text))


@dataclass(frozen=True, slots=True)
class Usage:
    input: int = 0
    output: int = 0
    reasoning: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input + other.input, self.output + other.output, self.reasoning + other.reasoning)


@dataclass(slots=True)
class Trim:
    """Keeps the first `room` characters of one channel, as the parts of a reply go by in order."""

    channel: str
    room: int

    def text(self, channel: str, text: str) -> str:
        if channel != self.channel:
            return text
        kept = text[: max(0, self.room)]
        self.room -= len(text)
        return kept

    def keeps_call(self, name: str, arguments: str) -> bool:
        text = call_text(name, arguments)
        return self.text("tool", text) == text and parses(arguments)


class Reply(ABC):
    """A reply as it builds up from events: one attempt's, or all that a streaming client was sent."""

    def __init__(self, call: Call, added: Json) -> None:
        self.call = call
        self.added = added
        """The fields that the gate put into the current attempt's request."""
        self.mark: Json | None = None
        """From the first retry on: the `loop_gate` field of the finishing event."""
        self.input_tokens: int | None = None
        """Of the client's own prompt, once an attempt has reported them."""
        self.carried = Usage()
        """What earlier attempts delivered. Its `input` is how much of that is in the retry's prompt."""

    @abstractmethod
    def add(self, event: Json) -> None:
        """Take in one event, which may be kept but is not changed."""

    @abstractmethod
    def whole(self, first: "Reply", usage: Usage) -> Json:
        """What the engine would have answered in one piece. `first` is the first attempt."""

    @abstractmethod
    def whole_cut(self, first: "Reply", trim: Trim, usage: Usage, mark: Json) -> Json:
        """The healthy start of a loop, as a whole reply."""

    @abstractmethod
    def edit(self, event: Json) -> Json | None:
        """Fit an event to what the client asked for and has received; None drops it."""

    @abstractmethod
    def interrupt(self) -> list[Json]:
        """Get ready for a retry's events; return those that close what the last attempt left open."""

    @abstractmethod
    def stream_cut(self, usage: Usage, mark: Json) -> list[Json]:
        """The events that end the stream as a cut."""

    @property
    def answer(self) -> str:
        """So far. Only a dialect that can continue one has it."""
        raise NotImplementedError

    def continuation(self, prefix: str, tokens: Usage) -> Json:
        """The changes to the request that make the engine go on from `prefix`.

        `tokens` are those of the last attempt that thereby move into the prompt.
        """
        raise NotImplementedError


class Dialect(ABC):
    """One API. It keeps no state."""

    name: ClassVar[str]
    reply: ClassVar[type[Reply]]
    limit_fields: ClassVar[tuple[str, ...]] = ("max_tokens",)
    named_events: ClassVar[bool] = True
    """Whether events have an `event:` line, rather than a `[DONE]` after the last."""
    errors_break_streams: ClassVar[bool] = False
    """Whether the engine reports an error after its 200 only by dropping the connection."""

    @abstractmethod
    def read(self, event: Json, reading: Reading) -> None:
        """Note what one event of a stream says."""

    @abstractmethod
    def read_whole(self, body: Json) -> Reading:
        """What a whole reply says."""

    @abstractmethod
    def messages(self, call: Call) -> list[Any]:
        """The prompt as chat messages, for the detector."""

    @abstractmethod
    def sampling_fields(self, call: Call) -> tuple[str, ...]:
        """The settings of a retry that this engine knows."""

    def obstacle(self, call: Call) -> str | None:
        """Why this request can only be watched, if it cannot be cut and retried."""
        if call.uses(*_REMOTE_STATE):
            return "side_effects"
        if call.uses("ignore_eos", "min_tokens"):
            return "forced_length"
        if not call.stream and (call.uses("stream") or is_llama_prefill(call)):
            return "not_convertible"
        return None

    def additions(self, call: Call, *, may_be_cut: bool) -> Json:
        """The fields that let the gate see all of the output as it is generated."""
        return {} if call.stream else {"stream": True}

    def retry_ids(self, call: Call, first: Reply | None, number: int) -> Json:
        """The request ids of a retry. SGLang refuses one that it has just aborted."""
        if call.engine != "sglang":
            return {}
        return {key: f"{call.get(key)}-{number}" for key in ("rid", "request_id") if call.uses(key)}

    def can_continue(self, call: Call) -> bool:
        return False

    def max_tokens(self, call: Call) -> int | None:
        limit = next(filter(None, map(call.number, self.limit_fields)), 0)
        return int(limit) if 1 <= limit < 1 << 31 else None

    def error(self, status: int, message: str) -> Json:
        return {"error": {"message": message, "type": "BadGatewayError", "param": None, "code": status}}

    def encode(self, event: Json) -> bytes:
        name = b"event: %b\n" % event["type"].encode() if self.named_events else b""
        return b"%bdata: %b\n\n" % (name, orjson.dumps(event))


def call_text(name: str | None, arguments: str | None) -> str:
    """A tool call, or a part of one, as the detector reads it."""
    return (f"\n{name} " if name else "") + (arguments or "")


def parses(arguments: str) -> bool:
    try:
        orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return False
    return True


def is_llama_prefill(call: Call) -> bool:
    """llama.cpp goes on from a last message of the assistant's, and puts it in a whole reply only."""
    if call.engine != "llama.cpp" or not call.is_list("messages") or not (messages := call.items("messages")):
        return False
    return bool(Call(bytes(messages[-1])).get("role") == "assistant")


def error_status(error: Any) -> int:
    """The HTTP status that an OpenAI-style error object stands for."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if code.isdecimal() and 400 <= int(code) < 600 else 502


def hides_reasoning(call: Call) -> bool:
    """Whether vLLM would leave out the reasoning, and so make a loop in it look like silence."""
    return call.engine == "vllm" and call.get("include_reasoning") is False


def add_to(counts: Json | None, key: str, amount: int) -> None:
    """Raise one figure of a usage object, if the engine reports it."""
    if counts and isinstance(counts.get(key), int):
        counts[key] = max(0, counts[key] + amount)
