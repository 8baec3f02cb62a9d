"""Sends looping requests to a real vLLM: alone, through shadow, and, after a live flip, through enforce.

    python -m bench.savings --upstream URL PROMPTS

PROMPTS is JSON Lines of {"request": {...}}. Each is sent streamed and whole, all at once, with
`max_tokens` 1,000. Tokens are the engine's own count. `OTEL_*` variables reach the gate.
"""

import argparse
import asyncio
import json
import re
import shutil
import time
from collections import Counter
from pathlib import Path

import aiohttp
from openai import AsyncOpenAI

from tests.process import gate_process, until


async def engine_metric(upstream, name):
    async with aiohttp.request("GET", f"{upstream}/metrics") as response:
        return float(re.search(rf"^vllm:{name}{{.*}} (\S+)", await response.text(), re.MULTILINE)[1])


def client_of(url):
    return AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=3600, max_retries=0)


async def send(client, request, stream):
    """The seconds that it took, and how it finished."""
    began = time.monotonic()
    reply = await client.chat.completions.create(**request, stream=stream)
    last = [chunk async for chunk in reply][-1] if stream else reply
    return time.monotonic() - began, last.choices[0].finish_reason


async def run(name, url, upstream, requests, gate=None):
    before = await engine_metric(upstream, "generation_tokens_total")
    seen, client = len(gate.generations()) if gate else 0, client_of(url)
    results = await asyncio.gather(*(send(client, r, stream) for stream in (False, True) for r in requests))
    tokens = await engine_metric(upstream, "generation_tokens_total") - before
    seconds, finished = sum(s for s, _ in results), sum(finish == "stop" for _, finish in results)
    print(f"{name}: {tokens:.0f} tokens, {seconds:.0f} s of waiting, {finished} of {len(results)} finished")
    if gate:
        await until(lambda: len(gate.generations()) == seen + len(results))
        lines = gate.generations()[seen:]
        outcomes = Counter((line["outcome"], "streamed" if line["stream"] else "whole") for line in lines)
        print("  outcomes:", dict(sorted(outcomes.items())))
        for key in ("generated_tokens", "tokens_after_alarm"):
            print(f"  the gate's {key}: {sum(line[key] for line in lines)}", flush=True)


async def time_abort(gate, upstream, request):
    """From the client's receipt of a cut until the engine runs nothing."""
    await gate.configure("mode: enforce\nretry: {attempts: 1}\ndetect: {answer_repeat_chars: 300}")
    _, finish = await send(client_of(gate.url), request, stream=False)
    cut_at = time.monotonic()
    while await engine_metric(upstream, "num_requests_running"):
        await asyncio.sleep(0.005)
    print(f"after a cut ({finish}), vllm:num_requests_running was 0 in {time.monotonic() - cut_at:.3f} s")


async def main(args):
    lines = args.prompts.read_text().splitlines()
    requests = [json.loads(line)["request"] | {"max_tokens": 1000} for line in lines]
    await run("no gate", args.upstream, args.upstream, requests)
    async with gate_process(args.upstream, "mode: shadow") as gate:
        await run("shadow", gate.url, args.upstream, requests, gate)
        if args.shadow_log:
            shutil.copy(gate.log, args.shadow_log)
        await gate.configure("mode: enforce\nretry: {max_concurrent: 1000}")  # all loop at once here
        await run("enforce", gate.url, args.upstream, requests, gate)
        await time_abort(gate, args.upstream, requests[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompts", type=Path, metavar="PROMPTS")
    parser.add_argument("--upstream", required=True)
    parser.add_argument(
        "--shadow-log", type=Path, help="keep the log of the shadow run, for `loop-gate report`"
    )
    asyncio.run(main(parser.parse_args()))
