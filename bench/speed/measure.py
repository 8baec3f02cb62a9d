"""One scenario against one relay."""

import asyncio
import gc
from dataclasses import replace
from statistics import median, quantiles

from bench.speed import client, jobs, replies
from bench.speed.relays import TRACE_DELAY_SECONDS, cpu_seconds
from bench.speed.scenarios import GATES

_SHORT_REPLY_TOKENS = 4


async def warm_up(scenario, relay, engine, texts):
    """Lets the relay load its code, and the engine encode each reply."""
    requests = min(len(texts), scenario.clients * scenario.requests)
    await _run(replace(scenario, clients=1, requests=requests, rate=0), relay, engine, texts)


async def measure(scenario, relay, engine, texts):
    """The figures of one round, in seconds and bytes."""
    done, cpu, memory = await _run(scenario, relay, engine, texts)
    figures = {"memory": memory, "request": cpu / len(done)}
    if "token" in scenario.figures:
        # The same requests with next to no reply give the cost that is not the tokens'.
        short, base, _ = await _run(replace(scenario, tokens=_SHORT_REPLY_TOKENS), relay, engine, texts)
        tokens, few = (sum(len(list(job.script.tokens())) for job in run) for run in (done, short))
        figures |= {"token": (cpu - base) / (tokens - few), "gross": cpu / tokens}
    if "delay" in scenario.figures:
        delays = list(map(replies.delays, done))
        between = [way for delay in delays for way in delay.between]
        figures |= {
            "first": median(delay.first for delay in delays),
            "between": median(between),
            "between_p99": quantiles(between, n=100, method="inclusive")[-1],
            "end": median(delay.end for delay in delays),
        }
    return figures


async def _run(scenario, relay, engine, texts):
    """The checked jobs, and the relay's CPU time and peak memory."""
    plan = jobs.plan(scenario, texts)
    engine.jobs = {job.number: job for turn in plan for job in turn}
    processes, memory, gap = relay.tree(), 0, scenario.ramp_seconds / len(plan)
    gc.collect()
    before = cpu_seconds(processes)
    load = client.send(relay.port, plan, gap)
    while not load.done():
        await asyncio.wait([load], timeout=0.25)
        memory = max(memory, sum(process.memory_info().rss for process in processes))
    if relay.name in (*GATES, "litellm"):  # they log and trace after the reply
        await asyncio.sleep(TRACE_DELAY_SECONDS + 0.05)
    cpu = cpu_seconds(processes) - before
    done = list(engine.jobs.values())
    for job, receipt in zip(done, load.result(), strict=True):
        job.receipt = receipt
        replies.check(job)
    return done, cpu, memory
