"""Made-up outputs and log lines."""

import json

from gate.telemetry.log import generation_line
from gate.telemetry.record import Attempt, Loop, Record

HEALTHY = "The ferry leaves at nine, and the café by the pier opens an hour before."
LAP = "Wait, let me check that sum again. "
LOOP = HEALTHY + LAP * 600


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def chat(content, finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return {"id": "c", "model": "m", "choices": [choice | {"finish_reason": finish}]}


def attempt(tokens, ended, *, alarm=None, started=0):
    """It generates ten tokens a second, and is flagged at token `alarm`."""
    loop = alarm and Loop("exact", "reasoning", 0, 4 * alarm, 0, 35, alarm, started + alarm / 10)
    return Attempt("first", started, tokens / 10, tokens, ended, loop)


def log_line(*attempts, at="2026-03-01T10:00:00Z", mode="shadow", model="m", peak=0, **fields):
    """As the gate writes it."""
    attempts = list(attempts) or [attempt(100, "finished")]
    fields = {
        "ended": attempts[-1].ended,
        "seconds": sum(a.seconds for a in attempts),
        "chars": {"reasoning": 4 * attempts[0].tokens},
        "peaks": {"reasoning": {"repeat_chars": peak}},
    } | fields
    line = generation_line(Record("chat", mode, "digest", model, attempts=attempts, **fields))
    return (
        json.dumps(line | {"event": "generation", "level": "info", "timestamp": at}, separators=(",", ":"))
        + "\n"
    )
