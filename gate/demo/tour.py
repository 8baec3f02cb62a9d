"""The story that `loop-gate demo` tells. Every figure in it is measured as it runs."""

import asyncio
import json
import shlex
import time
from functools import partial
from typing import NamedTuple

from gate.demo.engine import Engine
from gate.demo.request import MODEL
from gate.demo.stage import Stage, staged
from gate.errors import UserError

TOKENS_PER_SECOND = 2_000
QUESTION = "How many times does a loop from 3 to 17 in steps of 2 run?"
REQUEST = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 8_000}

say = partial(print, flush=True)


class Result(NamedTuple):
    tokens: int
    seconds: float
    answered: bool


async def run(keep: bool) -> None:
    async with staged(Engine(tokens_per_second=TOKENS_PER_SECOND, history=0)) as stage:
        say(f"The real gate is at {stage.url}, in front of a scripted engine.")
        say(f'The engine gets stuck on "{QUESTION}"')

        say("\n1. Shadow mode: the gate only reports.")
        shadow = await _ask(stage, "shadow", expected="would_have_cut")

        started = time.monotonic()
        await stage.flip("enforce")
        say("\n2. The flip: `mode: enforce` is written to the config file.")
        say(f"   In force after {time.monotonic() - started:.1f} s, with no restart.")

        say("\n3. Enforce mode: the same request is cut and retried.")
        enforce = await _ask(stage, "enforce", expected="recovered")

        say(f"\n{'':8}{'tokens':>8}{'seconds':>9}  answer")
        for mode, (tokens, seconds, answered) in (("shadow", shadow), ("enforce", enforce)):
            say(f"{mode:8}{tokens:8,}{seconds:9.1f}  {'yes' if answered else 'no'}")
        if keep:
            _invite(stage)
            await asyncio.Event().wait()
        say("\nTo try it with curl, run `loop-gate demo --keep`.")


async def _ask(stage: Stage, mode: str, expected: str) -> Result:
    before, started = stage.engine.generated_tokens, time.monotonic()
    async with stage.session.post(f"{stage.url}/v1/chat/completions", json=REQUEST) as response:
        reply = await response.json()
    tokens, seconds = stage.engine.generated_tokens - before, time.monotonic() - started
    logged = await stage.logged(mode)
    if logged["outcome"] != expected:
        raise UserError(f"the demo expected {expected}, but the gate logged {json.dumps(logged)}")
    choice, loop = reply["choices"][0], logged["loops"][0]
    message = choice["message"]
    say(f"   engine     {tokens:,} tokens in {seconds:.1f} s, finish_reason {choice['finish_reason']}")
    say(f"   reasoning  ...{' '.join(message['reasoning'].split())[-90:].partition(' ')[2]}")
    say(f"   answer     {(message['content'] or '(none)').strip()}")
    say(
        f"   gate       {logged['outcome']}: a loop in the {loop['channel']} at token {loop['tokens']:,}"
        f" (rule {loop['rule']}), attempts: {logged['attempts']}"
    )
    return Result(tokens, seconds, bool(message["content"]))


def _invite(stage: Stage) -> None:
    curl = f"curl {stage.url}/v1/chat/completions -H 'Content-Type: application/json'"
    config, log = shlex.quote(str(stage.config)), shlex.quote(str(stage.log))
    say(f"""
Both stay up until Ctrl-C. Any prompt with the word "loop" makes the engine loop.

# A whole reply; see the X-Loop-Gate headers
{curl} -i -d {shlex.quote(json.dumps(REQUEST))}

# A stream
{curl} -N -d {shlex.quote(json.dumps(REQUEST | {"stream": True}))}

# Flip back, and see what is in force
echo 'mode: shadow' > {config}
curl {stage.admin_url}/config

# The metrics and the log
curl {stage.admin_url}/metrics
tail -f {log}""")
