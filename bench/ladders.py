"""Compares retry ladders side by side on a real model.

    python -m bench.ladders --upstream URL --model NAME [--prompts FILE]

A request counts if its first attempt loops under every ladder. It is unrecovered if it ends as a cut or
at its token limit. Both gates cut answers as early as reasoning, which spares a small engine's time.
"""

import argparse
import asyncio
import contextlib
import json
from collections import Counter
from pathlib import Path

from msgspec.structs import asdict
from openai import AsyncOpenAI

from gate.config import Retry
from tests.process import gate_process

LADDERS = {
    "default": "max_concurrent: 1000",
    "penalty alone": "max_concurrent: 1000, ladder: [{presence_penalty: 1.0}, {presence_penalty: 1.5}]",
}
THINGS = ["the rain", "a robot", "coffee", "the moon", "a lost sock", "trains", "winter", "a goat"]
FORMS = ["a song", "a chant", "a nursery rhyme", "a rap", "a chorus"]
LISTS = ["names for a cat", "synonyms for big", "words that rhyme with silver", "spices", "names for a boat"]
COPIES = {
    "JSON": json.dumps([{"id": n, "ok": True} for n in range(1, 7)]),
    "CSV": "\n".join(["id,city,total", *(f"{n},Oslo,10" for n in range(1, 9))]),
    "code": "\n".join(f"print(rows[{n}])" for n in range(8)),
}


def candidates(model, prompts_file):
    """Requests that a small model tends to loop on, each with a seed of its own."""
    prompts = [f"Write {form} about {thing}." for form in FORMS for thing in THINGS]
    prompts += [f"Give me a list of {things}." for things in LISTS]
    requests = [{"messages": [{"role": "user", "content": text}], "temperature": 0} for text in prompts]
    if prompts_file:
        requests += [json.loads(line)["request"] for line in prompts_file.read_text().splitlines()] * 2
    return [r | {"model": model, "max_tokens": 1000, "seed": seed} for seed, r in enumerate(requests)]


async def outcome(client, request):
    """None if the first attempt did not loop."""
    raw = await client.chat.completions.with_raw_response.create(**request)
    if "X-Loop-Gate" not in raw.headers:
        return None
    result = "recovered" if raw.parse().choices[0].finish_reason == "stop" else "unrecovered"
    return f"{result} after {raw.headers['X-Loop-Gate-Attempts']} attempts"


async def copies_right(client, model, text, sampling):
    messages = [{"role": "user", "content": f"Copy this text exactly:\n```\n{text}\n```"}]
    reply = await client.chat.completions.create(model=model, messages=messages, max_tokens=110, **sampling)
    return text in reply.choices[0].message.content


async def check_copies(client, model):
    rungs = [{key: value for key, value in asdict(rung).items() if value} for rung in Retry().ladder]
    for sampling in ({"temperature": 0}, *rungs):
        for kind, text in COPIES.items():
            tries = (copies_right(client, model, text, sampling | {"seed": seed}) for seed in range(10))
            print(
                f"copied {kind} exactly with {sampling}: {sum(await asyncio.gather(*tries))} of 10",
                flush=True,
            )


async def main(args):
    async with contextlib.AsyncExitStack() as stack:
        clients, slots = [], asyncio.Semaphore(60)
        for ladder in LADDERS.values():
            config = f"mode: enforce\ndetect: {{answer_repeat_chars: 450}}\nretry: {{{ladder}}}"
            gate = await stack.enter_async_context(gate_process(args.upstream, config))
            clients.append(
                AsyncOpenAI(base_url=f"{gate.url}/v1", api_key="none", timeout=3600, max_retries=0)
            )

        async def under_each(request):
            async with slots:
                first = await outcome(clients[0], request)
                return [first] + [first and await outcome(client, request) for client in clients[1:]]

        rows = await asyncio.gather(*map(under_each, candidates(args.model, args.prompts)))
        rows = [row for row in rows if all(row)]
        for name, outcomes in zip(LADDERS, zip(*rows, strict=True), strict=True):
            print(
                f"{name}: {len(rows)} looping requests, {dict(sorted(Counter(outcomes).items()))}", flush=True
            )
        await check_copies(AsyncOpenAI(base_url=f"{args.upstream}/v1", api_key="none"), args.model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--prompts", type=Path, help='more requests, as JSON Lines of {"request": {...}}')
    asyncio.run(main(parser.parse_args()))
