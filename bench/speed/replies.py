"""Checks a job's reply, and works out how long the relay kept each part of it."""

import json
from bisect import bisect_left
from typing import NamedTuple

import orjson

_ENDINGS = (b"[DONE]", b"message_stop", b"response.completed")


class WrongReplyError(Exception):
    pass


class Delays(NamedTuple):
    """Seconds on the way, the engine's own time left out."""

    first: float
    """The request's way up, and the first token's way down."""
    between: list[float]
    end: float


def check(job):
    body = b"".join(data for _, data in job.receipt.received)
    if job.receipt.status != 200:
        raise WrongReplyError(
            f"status {job.receipt.status}: {body[:200]!r}" if job.receipt.status else "no whole reply"
        )
    if job.scenario.stream:
        if not any(ending in body for ending in _ENDINGS):
            raise WrongReplyError("a stream with no end")
        text = "".join(text for _, text in _arrivals(job))
    else:
        text = _whole_text(orjson.loads(body))
    if text != job.expected:
        raise WrongReplyError(f"expected {job.expected[-80:]!r} at the end, got {text[-80:]!r}")


def delays(job):
    """Of a checked stream."""
    counts = [chars for _, chars in job.written]
    chars, ways = 0, []
    for time, text in _arrivals(job):
        ways.append(time - job.written[bisect_left(counts, chars + 1)][0])
        chars += len(text)
    return Delays(job.arrived - job.receipt.sent + ways[0], ways[1:], job.receipt.ended - job.written[-1][0])


def _arrivals(job):
    """The time and text of each event that has text."""
    rest = b""
    for time, data in job.receipt.received:
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {") and (text := _event_text(orjson.loads(line[6:]))):
                yield time, text


def _event_text(event):
    if choices := event.get("choices"):
        return choices[0].get("text") or _chat_text(choices[0].get("delta") or {}, str)
    delta = event.get("delta") or ""
    return delta if isinstance(delta, str) else delta.get("thinking") or delta.get("text")


def _whole_text(reply):
    if choices := reply.get("choices"):
        return choices[0].get("text") or _chat_text(choices[0].get("message") or {}, _respaced)
    blocks = reply.get("content") or [part for item in reply.get("output", ()) for part in item["content"]]
    return "".join(block.get("thinking") or block.get("text") or "" for block in blocks)


def _chat_text(message, tidy):
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    arguments = (tidy(call["function"].get("arguments") or "") for call in message.get("tool_calls") or ())
    return reasoning + (message.get("content") or "") + "".join(arguments)


def _respaced(arguments):
    return json.dumps(json.loads(arguments), ensure_ascii=False)
