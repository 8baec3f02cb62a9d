"""What turning a whole request into a stream costs vLLM's API process.

    python -m bench.engine_cost --upstream URL --pid PID

It needs a vLLM that plays scripts (docs/development.md). Only the CPU time of the API process's main
thread counts, which is where vLLM parses and encodes.
"""

import argparse
import asyncio
from pathlib import Path
from statistics import median

import aiohttp

from tests.process import gate_process
from tests.rig import CHAT, PROSE, post, request

TOKENS, REQUESTS, ROUNDS = 1500, 4, 3
SCRIPT = {"text": f"<think>{PROSE}", "delay_ms": 4}


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


async def main(args):
    async with aiohttp.ClientSession() as session, gate_process(args.upstream, "mode: enforce") as gate:
        ways = {
            "whole, no gate": (args.upstream, {}),
            "a plain stream, no gate": (args.upstream, {"stream": True}),
            "whole, through enforce": (gate.url, {}),
        }
        costs = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, (url, fields) in ways.items():
                body, before = request(SCRIPT, max_tokens=TOKENS, **fields), cpu_seconds(args.pid)
                answers = await asyncio.gather(*(post(session, url + CHAT, body) for _ in range(REQUESTS)))
                assert {answer.finish for answer in answers} == {("length", None)}
                costs[name].append((cpu_seconds(args.pid) - before) / TOKENS / REQUESTS)
        for name, rounds in costs.items():
            print(f"{name}: {median(rounds) * 1e6:.0f} µs for each token")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--pid", required=True, type=int, help="of `vllm serve`")
    asyncio.run(main(parser.parse_args()))
