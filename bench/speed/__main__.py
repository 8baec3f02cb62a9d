"""Measure the gate beside its peers. Tables go to standard output, each run's figures to standard error.

The exit status is 1 if the gate gave a wrong reply or skipped any of its work.
"""

import argparse
import asyncio
import gc
import resource
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import filter as matching
from itertools import product
from pathlib import Path

import psutil
import uvloop

from bench.speed import relays, texts
from bench.speed.engine import Connection, Engine
from bench.speed.measure import measure, warm_up
from bench.speed.replies import WrongReplyError
from bench.speed.report import Report
from bench.speed.scenarios import GATES, RELAYS, SCENARIOS

PEERS = ("nginx", "vllm-router", "litellm")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    add = parser.add_argument
    add("--scenarios", nargs="+", default=["*"], metavar="GLOB", help=f"of {', '.join(SCENARIOS)}")
    add("--relays", nargs="+", default=RELAYS, choices=RELAYS, help="shadow and enforce are the gate")
    add("--rounds", type=int, default=3, help="each figure is the median of their runs (default 3)")
    add("--tokens", type=int, help="the least length of replies where CPU for each token is measured")
    add(
        "--texts", type=Path, metavar="FILE", help='JSON Lines (or .xz) of {"text"}, instead of Python\'s own'
    )
    for peer in PEERS:
        add(f"--{peer}", dest=peer, default=peer, metavar="PROGRAM", help="if it is not on PATH")
    args = parser.parse_args()
    if args.rounds < 1 or (args.tokens is not None and args.tokens < 20):
        parser.error("it takes at least 1 round and 20 tokens")
    if unknown := [glob for glob in args.scenarios if not matching(SCENARIOS, glob)]:
        parser.error(f"no scenario matches {', '.join(unknown)}")
    try:
        args.texts = texts.from_file(args.texts) if args.texts else texts.standard()
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot use {args.texts}: {error!r}")
    return args


def choose(args):
    """The scenarios asked for, and nginx's run of the streamed twin of each whole one."""
    names = {name for glob in args.scenarios for name in matching(SCENARIOS, glob)}
    twins = {SCENARIOS[name].twin for name in names}
    for name, scenario in SCENARIOS.items():
        wanted = scenario.relays if name in names else ["nginx"] if name in twins else []
        tokens = max(args.tokens or 0, scenario.tokens) if "token" in scenario.figures else scenario.tokens
        if chosen := tuple(relay for relay in wanted if relay in args.relays):
            yield replace(scenario, relays=chosen, tokens=tokens)


class Benchmark:
    def __init__(self, args):
        self.args = args
        self.scenarios = list(choose(args))
        self.engine = Engine()
        self.relays = {}
        """By name and `honour_interval`: a gate remembers its engine's ways, so each has its own."""
        self.rounds = {}
        self.problems = {}
        """What went wrong, by (scenario's name or `all`, relay)."""

    async def run(self):
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Connection(self.engine), "127.0.0.1", 0, backlog=2048)
        self._engine_port = server.sockets[0].getsockname()[1]
        with ExitStack() as self._running:
            for key in sorted({(name, s.honour_interval) for s in self.scenarios for name in s.relays}):
                await self._start(*key)
            for number, scenario in product(range(self.args.rounds), self.scenarios):
                for run in range(number * scenario.runs, (number + 1) * scenario.runs):
                    turn = run % len(scenario.relays)
                    for name in scenario.relays[turn:] + scenario.relays[:turn]:
                        relay = self.relays.get((name, scenario.honour_interval))
                        if relay and (scenario.name, name) not in self.problems:
                            await self._round(run, scenario, relay)
            await self._audit()

    async def _start(self, name, honour_interval):
        program = shutil.which(getattr(self.args, name)) if name in PEERS else sys.executable
        if not program:
            self.problems["all", name] = f"skipped: not found; put it on PATH or give --{name}"
            return
        folder = Path(self._running.enter_context(tempfile.TemporaryDirectory()))
        relay = self._running.enter_context(relays.start(name, program, self._engine_port, folder))
        try:
            await relay.ready()
        except OSError as error:
            self.problems["all", name] = f"skipped: did not start: {error!r}: {relay.last_output()!r}"
            return
        print(name, "is up", *(f"pid={process.pid}" for process in relay.tree()), file=sys.stderr)
        self.relays[name, honour_interval] = relay

    async def _round(self, number, scenario, relay):
        key, setup = (scenario.name, relay.name), (scenario, relay, self.engine, self.args.texts)
        try:
            if scenario.name not in relay.warm:
                await warm_up(*setup)
                relay.warm.add(scenario.name)
            figures = await measure(*setup)
        except (WrongReplyError, OSError, psutil.Error) as error:
            if relay.name in PEERS and (status := await relay.exit_status()) is not None:
                summary = f"exited with status {status} and was restarted: {relay.last_output()!r}"
                self.problems[f"{scenario.name}, run {number + 1}", relay.name] = summary
                await self._start(relay.name, scenario.honour_interval)
            else:
                self.rounds.pop(key, None)
                self.problems[key] = summary = f"failed: {error!r}"
        else:
            self.rounds.setdefault(key, []).append(figures)
            summary = " ".join(f"{name}={value:.3g}" for name, value in figures.items())
        print(f"round {number + 1}", *key, summary, file=sys.stderr)

    async def _audit(self):
        for (name, _), relay in self.relays.items():
            if name not in GATES:
                continue
            if relay.process.poll() is not None:
                self.problems["all", name] = "it exited"
            elif shortcuts := await relay.shortcuts():
                self.problems["all", name] = f"not every request was watched and healthy: {shortcuts}"
            elif not self.engine.trace_exports:
                self.problems["all", name] = "no trace was exported"


def main():
    benchmark = Benchmark(parse_arguments())
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.disable()  # its pauses would count as the relay's delay; it is called between runs
    uvloop.run(benchmark.run())
    print(Report(benchmark.scenarios, benchmark.rounds).markdown(), end="\n\n")
    for (scenario, relay), problem in benchmark.problems.items():
        print(f"- {relay}, {scenario}: {problem}")
    return int(any(relay in GATES for _, relay in benchmark.problems))


if __name__ == "__main__":
    sys.exit(main())
