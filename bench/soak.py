"""The soak: steady mixed traffic through the real gate, while its engine is killed and its config flips.

Every reply is checked. After each round the load pauses and the gate is measured at rest, where a leak shows.
"""

import argparse
import asyncio
import contextlib
import json
import random
import socket
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import psutil
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client.parser import text_string_to_metric_families
from tabulate import tabulate

from tests.process import free_port, gate_process, until
from tests.rig import APIS, CHAT, COMPLETIONS, MESSAGES, RESPONSES, TOOLS, Answer, attempts, call, request

REQUESTS_PER_SECOND = 6
ROUND_SECONDS = 15
MIN_ROUNDS = 8
REPLY_SECONDS = 60
FLIP_SECONDS, RESTART_SECONDS = (2, 8), (10, 40)
KINDS = {"plain": 50, "tool": 14, "large": 5, "slow": 3, "loop": 10, "endless loop": 3, "leaver": 15}
"""How often each kind of request comes."""
GROWTH = {"RSS, MiB": 4, "sockets and files": 8}
"""How far the last quarter's median may lie above the second's. The pool keeps some idle sockets."""
ZERO_AT_REST = ("in_flight", "kept_bytes", "retries_in_flight", "faults_total")

CONFIGS = {
    "mode: enforce": {"enforce"},
    "mode: enforce\nhold_seconds: 0.1": {"enforce"},
    "mode: enforce\nenforce_percent: 50": {"enforce", "shadow"},
    "models: {scripted: {mode: enforce}}": {"enforce"},
    "mode: shadow": {"shadow"},
    "mode: off": {"off"},
    "mode: enfroce": None,
    "mode: [": None,
}
"""The modes that a request may get under each. A bad config leaves them as they were."""
LAP = "Consider whether another possible approach remains. "
MAX_TOKENS = 800


class Meaning(NamedTuple):
    reasoning: str
    answer: str
    arguments: str
    ending: str | None
    """`stop` or `limit`; None for a reply that does not look complete."""


def _chat(reply, _stream):
    messages = [choice.get("delta") or choice.get("message") or {} for choice in reply.choices]
    calls = [part["function"] for message in messages for part in message.get("tool_calls") or ()]
    arguments = "".join(part.get("arguments") or "" for part in calls)
    finish = reply.choices[-1]["finish_reason"] if reply.choices else None
    return reply.text("reasoning"), reply.text() + reply.text("text"), arguments, finish


def _responses(reply, stream):
    kinds = ("reasoning_text", "output_text", "function_call_arguments")
    if stream:
        events = reply.events
        texts = ["".join(e["delta"] for e in events if e["type"] == f"response.{k}.delta") for k in kinds]
        return *texts, events[-1].get("response", {}).get("status") if events else None
    parts = [part for item in reply.json["output"] for part in item.get("content") or [item]]
    texts = ["".join(part["text"] for part in parts if part["type"] == kind) for kind in kinds[:2]]
    return *texts, "".join(part.get("arguments", "") for part in parts), reply.json["status"]


def _messages(reply, stream):
    if stream:
        parts = [event["delta"] for event in reply.events if "delta" in event]
    else:
        parts = [reply.json, *reply.json["content"]]
        parts += [{"partial_json": json.dumps(part["input"])} for part in parts if "input" in part]
    keys = ("thinking", "text", "partial_json", "stop_reason")
    return ["".join(part.get(key) or "" for part in parts) for key in keys]


_READERS = {CHAT: _chat, COMPLETIONS: _chat, RESPONSES: _responses, MESSAGES: _messages}
_ENDINGS = dict.fromkeys(("stop", "tool_calls", "completed", "end_turn", "tool_use"), "stop")
_ENDINGS |= dict.fromkeys(("length", "incomplete", "max_tokens"), "limit")


@dataclass
class Job:
    kind: str
    path: str
    stream: bool
    body: bytes
    expected: Meaning
    """Of the attempt that does not loop."""

    def read(self, reply):
        if not reply or reply.status != 200 or not reply.is_complete:
            return Meaning("", "", "", None)
        *texts, finish = _READERS[self.path](reply, self.stream)
        return Meaning(*texts, _ENDINGS.get(finish))

    def outcome(self, reply):
        got = self.read(reply)
        if got.ending is None:
            return "broken"
        mark, _attempts = reply.mark or (None, None)
        laps = (got.reasoning + got.answer).count(LAP.strip())
        if mark is None and got == self.expected:
            return "right"
        if mark == "recovered" and got.ending == "stop" and got.answer.count(self.expected.answer) == 1:
            return "recovered"
        if got.ending == "limit" and laps:
            return mark or "ran on"
        return "wrong"

    def allowed(self, modes, engine_died):
        outcomes = {"broken"} if engine_died else set()
        if "loop" not in self.kind:
            return outcomes | {"right"}
        if "enforce" in modes:
            outcomes.add("recovered" if self.kind == "loop" else "cut")
            outcomes |= {"cut"} if engine_died else set()
        return outcomes | ({"ran on"} if modes - {"enforce"} else set())


def make_job(rng):
    def words(count):
        made = ("".join(rng.choices("aeioubdklmnrst", k=rng.randint(2, 8))) for _ in range(count))
        return " ".join(word + rng.choice(("", "", "", ",", ".", "é")) for word in made)

    (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
    path = rng.choice(list(TOOLS) if kind == "tool" else APIS)
    stream, fields = kind == "slow" or rng.random() < 0.6, {}
    reasoning, answer, arguments = words(rng.randint(1, 20)), words(rng.randint(5, 40)), ""
    if kind == "slow":
        answer = words(350)
    if kind == "tool":
        arguments, fields["tools"] = json.dumps({"city": words(6)}, ensure_ascii=False), TOOLS[path]
        arguments = arguments.replace("é", "e")  # whole replies may escape it
    if kind == "large":
        prompt = words(1000) * 170
        key = {COMPLETIONS: "prompt", RESPONSES: "input"}.get(path)
        fields |= {key: prompt} if key else {"messages": [{"role": "user", "content": prompt}]}
    if path == COMPLETIONS:
        reasoning = ""
    thought = f"<think>{reasoning}</think>" if reasoning else ""
    healthy = {"text": thought + answer + (call(arguments) if arguments else ""), "delay_ms": 10}
    loop = {"text": "<think>" * bool(thought) + words(10) + "\n", "loop": LAP, "delay_ms": 2}
    scripts = {
        "loop": [loop, healthy],
        "endless loop": [loop | {"text": thought + words(10) + "\n"}],
        "leaver": rng.choice(([healthy], [loop], [healthy | {"then": "stall"}])),
    }
    fields["max_output_tokens" if path == RESPONSES else "max_tokens"] = MAX_TOKENS
    body = request(attempts(*scripts.get(kind, [healthy])), path, stream=stream, **fields)
    return Job(kind, path, stream, json.dumps(body).encode(), Meaning(reasoning, answer, arguments, "stop"))


class EngineProcess:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.kills = 0
        self.is_up = False
        self._process = None

    async def start(self):
        command = (sys.executable, "-m", "gate.demo.engine", "--port", str(self.port))
        self._process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
        await until(self._is_healthy)
        self.is_up = True

    async def kill(self):
        self.is_up = False
        self.kills += 1
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def _is_healthy(self):
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/health"):
                return True
        await asyncio.sleep(0.1)
        return False


def _narrow_socket(address):
    """Its small window makes the gate's side feel a slow reader."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    return sock


class Soak:
    def __init__(self, gate, engine, seed):
        self.gate, self.engine = gate, engine
        self.outcomes, self.problems, self.rests, self.flips = Counter(), [], [], Counter()
        self._rng = random.Random(seed)
        self._modes = [{"enforce"}]
        """The modes that may have been in force, in order of time."""

    async def run(self, rounds):
        async with asyncio.TaskGroup() as group:
            chaos = [group.create_task(work) for work in (self._flip_configs(), self._restart_engines())]
            for _ in range(rounds):
                await self._load()
                self.rests.append(await self._measure_at_rest())
                print(*(f"{key} {value:g};" for key, value in self.rests[-1].items()), file=sys.stderr)
            for task in chaos:
                task.cancel()

    async def _load(self):
        narrow = aiohttp.TCPConnector(socket_factory=_narrow_socket)
        async with (
            aiohttp.ClientSession() as session,
            aiohttp.ClientSession(connector=narrow, read_bufsize=1024) as slow_session,
            asyncio.TaskGroup() as group,
        ):
            for _ in range(ROUND_SECONDS * REQUESTS_PER_SECOND):
                job = make_job(self._rng)
                group.create_task(self._check(job, slow_session if job.kind == "slow" else session))
                await asyncio.sleep(self._rng.expovariate(REQUESTS_PER_SECOND))

    async def _check(self, job, session):
        since, kills, was_up = len(self._modes) - 1, self.engine.kills, self.engine.is_up
        reply, outcome = None, "left" if job.kind == "leaver" else "hung"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._rng.random() ** 2 if job.kind == "leaver" else REPLY_SECONDS):
                reply = await self._ask(job, session)
            if job.kind != "leaver":
                outcome = job.outcome(reply) if reply else "dropped"
        modes, engine_died = set().union(*self._modes[since:]), kills != self.engine.kills or not was_up
        self.outcomes[job.kind, outcome] += 1
        if outcome not in {"left", *job.allowed(modes, engine_died)}:
            self.problems.append(
                f"{outcome}: {job.kind}, {job.path}, stream={job.stream}, {sorted(modes)}, {engine_died=}, "
                f"status {reply and reply.status}, ending in {reply and reply.body[-400:]}"
            )

    async def _ask(self, job, session):
        """None where not even a status came."""
        received, response = bytearray(), None
        headers, is_complete = {"Content-Type": "application/json"}, False
        with contextlib.suppress(aiohttp.ClientError):
            async with session.post(self.gate.url + job.path, data=job.body, headers=headers) as response:
                async for data in response.content.iter_chunked(4096):
                    received += data
                    await asyncio.sleep(0.2 if job.kind == "slow" else 0)
                is_complete = True
        return response and Answer(response.status, response.headers, bytes(received), is_complete)

    async def _flip_configs(self):
        while True:
            await asyncio.sleep(self._rng.uniform(*FLIP_SECONDS))
            text = self._rng.choice(list(CONFIGS))
            before, after = self._modes[-1], CONFIGS[text] or self._modes[-1]
            reloads = (await self._metrics())["config_reloads_total"]
            self._modes.append(before | after)
            self.gate.config.write_text(f"{text}\n# flip {self.flips.total()}\n")
            async with asyncio.timeout(REPLY_SECONDS):
                while (metrics := await self._metrics())["config_reloads_total"] == reloads:
                    await asyncio.sleep(0.3)
            self._modes.append(after)
            self.flips["good" if CONFIGS[text] else "bad"] += 1
            if bool(metrics["config_ok"]) != bool(CONFIGS[text]):
                self.problems.append(f"config_ok is {metrics['config_ok']} for {text!r}")

    async def _restart_engines(self):
        while True:
            await asyncio.sleep(self._rng.uniform(*RESTART_SECONDS))
            await self.engine.kill()
            await self.engine.start()

    async def _metrics(self):
        """Each metric, summed over its labels."""
        totals = Counter()
        for family in text_string_to_metric_families(await self.gate.admin("/metrics")):
            for sample in family.samples:
                totals[sample.name.removeprefix("loop_gate_")] += sample.value
        return totals

    async def _measure_at_rest(self):
        await asyncio.sleep(1)
        process, metrics = psutil.Process(self.gate.process.pid), await self._metrics()
        held = {
            "RSS, MiB": round(process.memory_info().rss / 2**20, 1),
            "sockets and files": process.num_fds(),
        }
        return held | {name: metrics[name] for name in ZERO_AT_REST}

    def judge_resources(self):
        """One row for each figure."""
        quarter = len(self.rests) // 4
        for name in self.rests[0]:
            values = [rest[name] for rest in self.rests]
            early, late = map(statistics.median, (values[quarter : 2 * quarter], values[-quarter:]))
            is_flat = late - early <= GROWTH[name] if name in GROWTH else not any(values)
            if not is_flat:
                self.problems.append(f"{name} is not flat: {values}")
            yield name, early, late, max(values)


async def soak(rounds, seed):
    traces, engine, began = [], EngineProcess(), time.monotonic()

    async def collect(export):
        traces.append(len(await export.content.read()))
        return web.Response()

    async with contextlib.AsyncExitStack() as stack:
        sink = await stack.enter_async_context(RawTestServer(collect, host="127.0.0.1"))
        stack.push_async_callback(engine.kill)
        await engine.start()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": str(sink.make_url(""))}
        gate = await stack.enter_async_context(gate_process(engine.url, "mode: enforce", env=env))
        run = Soak(gate, engine, seed)
        await run.run(rounds)
        restarts, seconds = engine.kills, time.monotonic() - began

    if gate.process.returncode != 0:
        run.problems.append(f"the gate's exit status is {gate.process.returncode}")
    if not traces:
        run.problems.append("no trace reached the collector")
    names = sorted({outcome for _, outcome in run.outcomes})
    rows = [[kind, *(run.outcomes[kind, name] for name in names)] for kind in KINDS]
    print(
        f"{run.outcomes.total()} requests in {seconds / 60:.1f} minutes; {restarts} engine restarts; "
        f"{run.flips['good']} good and {run.flips['bad']} bad configs; {len(traces)} trace exports",
        tabulate(rows, ["request", *names]),
        tabulate(run.judge_resources(), ["at rest", "second quarter", "last quarter", "highest"]),
        "\n".join([*run.problems[:20], f"FAILED: {len(run.problems)} problems"])
        if run.problems
        else "passed",
        sep="\n\n",
    )
    return 1 if run.problems else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="of load (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.minutes * 60 >= MIN_ROUNDS * ROUND_SECONDS:
        parser.error(f"--minutes: a trend needs at least {MIN_ROUNDS * ROUND_SECONDS / 60:g}")
    return asyncio.run(soak(round(args.minutes * 60 / ROUND_SECONDS), args.seed))


if __name__ == "__main__":
    sys.exit(main())
