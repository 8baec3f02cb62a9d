"""Finds the model's output in a saved row, whichever tool saved it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gate import samples
from gate.dialects import DIALECTS, Dialect
from gate.dialects.call import Call

Json = dict[str, Any]

CHARS_PER_TOKEN = 4
"""For rows that do not count their tokens."""

_ENVELOPES = ("standard_logging_object", "response", "body")
"""LiteLLM's callbacks, its payloads and spend logs, and batch output, nest a reply under these."""
_REQUESTS = ("request", "proxy_server_request")
_FINISH_FIELDS = ("finish_reason", "stop_reason", "ended")
_TOKEN_FIELDS = ("completion_tokens", "output_tokens")
_FINISHED = ("stop", "end_turn", "stop_sequence", "eos", "tool_calls", "tool_use", "function_call")
_CAPPED = ("length", "max_tokens", "max_output_tokens", "repetition")
_ENDS = dict.fromkeys((*_FINISHED, "completed", "finished"), False) | dict.fromkeys(
    (*_CAPPED, "capped"), True
)
_REDACTED = "redacted-by-litellm"


class NoTextError(Exception):
    """A sound row that holds no output. The message says why, where that is known."""


@dataclass(slots=True)
class Output:
    """One choice of one reply."""

    id: Any
    where: str
    texts: dict[str, str]
    """By channel."""
    model: str = ""
    capped: bool | None = None
    """True at the token limit, False if the model finished by itself, and otherwise None."""
    counted_tokens: float | None = None
    request: tuple[Dialect, Json] | None = None
    is_sample: bool = False
    skipped_chars: int = 0
    """What came before the text of a sample."""

    @property
    def chars(self) -> int:
        return self.skipped_chars + sum(map(len, self.texts.values()))

    @property
    def tokens(self) -> float:
        return self.counted_tokens or self.chars / CHARS_PER_TOKEN

    def messages(self) -> list[Any]:
        """The prompt, as the proxy would give it to the detector."""
        if not self.request:
            return []
        dialect, body = self.request
        try:
            return list(dialect.messages(Call(json.dumps(body).encode())))
        except (AttributeError, KeyError, TypeError, ValueError):
            return []


@dataclass(frozen=True)
class Layout:
    """What the operator says about rows that do not explain themselves."""

    channel: str = "reasoning"
    field: str | None = None
    finish_field: str | None = None

    def outputs(self, value: Any, where: str) -> list[Output]:
        """Raises `NoTextError`, or `ValueError` for a row that is broken."""
        row = _lowered(value) if isinstance(value, dict) else {"text": value}
        layers = list(_layers(row))
        content = _at(row, self.field) if self.field else _content(layers)
        dialect = _api(content)
        found = _read_reply(dialect, content, layers) if dialect else self._read_texts(content, row, layers)
        name = _first(layers, ("custom_id", "id", "request_id"), str | int | float)
        for number, output in enumerate(found):
            if _REDACTED in output.texts.values():
                raise NoTextError("LiteLLM redacted it")
            output.id = where if name is None else name
            if len(found) > 1:
                output.id = f"{output.id}#{number}"
            output.where = where
            output.model = _first([*reversed(layers)], ("model",), str) or ""
            if self.finish_field:
                output.capped = _capped(_at(row, self.finish_field))
        return found

    def _read_texts(self, content: Any, row: Json, layers: list[Json]) -> list[Output]:
        texts = content if isinstance(content, list) else [content]
        if not (texts and all(isinstance(text, str) for text in texts)):
            failed = any(layer.get("error") or layer.get("error_str") for layer in layers)
            raise NoTextError("the request failed" if failed else "")
        capped = _capped(_first([row], _FINISH_FIELDS, str))
        if (version := row.get("loop_gate_sample")) is not None:
            if version != samples.FORMAT_VERSION:
                raise ValueError(
                    f"a sample of version {version}; this loop-gate reads {samples.FORMAT_VERSION}"
                )
            by_channel = {_first([row], ("channel",), str) or self.channel: texts[0]}
            skipped = _count(row.get("skipped_chars")) or 0
            return [Output(None, "", by_channel, capped=capped, is_sample=True, skipped_chars=skipped)]
        request = _request(DIALECTS["/v1/completions" if "prompt" in row else "/v1/chat/completions"], layers)
        usage = _first([row], ("usage",), dict) or {}
        tokens = _count(_first([row, usage], _TOKEN_FIELDS, int | float)) if len(texts) == 1 else None
        return [
            Output(None, "", {self.channel: text}, capped=capped, counted_tokens=tokens, request=request)
            for text in texts
        ]


def _lowered(row: Json) -> Json:
    return {key.strip().lower(): value for key, value in row.items()}


def _layers(row: Json) -> Iterator[Json]:
    """The row, then each envelope inside it, down to the reply."""
    yield row
    for key in _ENVELOPES:
        if not _api(row) and isinstance(inner := _unquoted(row.get(key)), dict):
            yield (row := inner)


def _content(layers: list[Json]) -> Any:
    """The reply, or else the text. LiteLLM may log a reply as a string."""
    if _api(layers[-1]):
        return layers[-1]
    return _first(layers, ("text",) if layers[-1].get("error") else ("text", "response"), str | list)


def _unquoted(value: Any) -> Any:
    """A database export holds its JSON columns as strings."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _at(value: Any, path: str) -> Any:
    """The value at a path such as `result.outputs.0.text`, or None."""
    path = path.lower()
    if isinstance(value, dict) and path in (value := _lowered(value)):
        return value[path]
    key, dot, rest = path.partition(".")
    if isinstance(value, list) and key.removeprefix("-").isdecimal() and -len(value) <= int(key) < len(value):
        value = value[int(key)]
    else:
        value = value.get(key) if isinstance(value, dict) else None
    return _at(_unquoted(value), rest) if dot else value


def _first(layers: list[Json], keys: tuple[str, ...], kind: Any) -> Any:
    return next((layer[key] for layer in layers for key in keys if isinstance(layer.get(key), kind)), None)


def _capped(finish: Any) -> bool | None:
    return _ENDS.get(str(finish).strip().lower())


def _count(value: Any) -> int | None:
    """pandas writes a column of counts that has a gap as floats."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 40 else None


def _api(body: Any) -> Dialect | None:
    if not isinstance(body, dict):
        return None
    choices, output, content = body.get("choices"), body.get("output"), body.get("content")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        if "message" in choices[0]:
            return DIALECTS["/v1/chat/completions"]
        return DIALECTS["/v1/completions"] if "text" in choices[0] else None
    if _has_typed_items(output):
        return DIALECTS["/v1/responses"]
    if _has_typed_items(content) and body.get("role", "assistant") == "assistant":
        return DIALECTS["/v1/messages"]
    return None


def _has_typed_items(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "type" in item for item in value)


def _request(dialect: Dialect, layers: list[Json]) -> tuple[Dialect, Json] | None:
    for layer in layers:
        for body in (layer, *(_unquoted(layer.get(key)) for key in _REQUESTS)):
            if not isinstance(body, dict):
                continue
            if messages := _unquoted(body.get("messages")):
                if isinstance(messages, str):  # LiteLLM logs the prompt of a completion so
                    messages = [{"role": "user", "content": messages}]
                is_anthropic = dialect is DIALECTS["/v1/messages"]
                return dialect if is_anthropic else DIALECTS["/v1/chat/completions"], {"messages": messages}
            if prompt := {key: body[key] for key in ("prompt", "input") if body.get(key)}:
                return dialect, prompt
    return None


def _read_reply(dialect: Dialect, body: Json, layers: list[Json]) -> list[Output]:
    # Each choice has a finish reason of its own.
    bodies = [body | {"choices": [choice]} for choice in body["choices"]] if "choices" in body else [body]
    request, found = _request(dialect, layers), []
    try:
        for reading in map(dialect.read_whole, bodies):
            pieces = defaultdict(list)
            for _, channel, text in reading.pieces:
                pieces[channel].append(text)
            texts = {channel: "".join(parts) for channel, parts in pieces.items()}
            capped = reading.capped or _capped(reading.finish)
            found.append(Output(None, "", texts, capped=capped, request=request))
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"not a well-formed reply of the {dialect.name} API") from None
    if (tokens := _count(reading.output_tokens)) and (chars := sum(output.chars for output in found)):
        for output in found:
            output.counted_tokens = tokens * output.chars / chars
    return found
