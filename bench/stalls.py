"""How long a huge request, or the analysis of a long whole reply, keeps the gate from other work.

    python -m bench.stalls

The figure is the slowest answer to `/healthz`, asked without pause meanwhile; the median of five rounds.
"""

import asyncio
import json
import time
from pydoc_data.topics import topics
from statistics import median

import aiohttp
from aiohttp import web

from tests.process import gate_process, until
from tests.rig import CHAT, request

TEXT = "".join(topics.values())
LONG_REPLY = json.dumps({"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]}).encode()
LOADS = {
    "a small request": json.dumps(request({})).encode(),
    "a 30 MB request": json.dumps(request({}, image="A" * 30_000_000)).encode(),
    f"a whole reply of {len(TEXT):,} characters": json.dumps(request({}, long=True)).encode(),
}


async def engine(http):
    is_long = False
    async for data in http.content.iter_any():
        is_long |= b'"long"' in data[:1000]
    return web.Response(body=LONG_REPLY if is_long else b'{"choices": []}', content_type="application/json")


async def pieces(body):
    for start in range(0, len(body), 1 << 18):
        yield body[start : start + (1 << 18)]
        await asyncio.sleep(0)


async def slowest_answer(session, gate, body):
    async def load():
        logged, length = len(gate.generations()), {"Content-Length": str(len(body))}
        async with session.post(gate.url + CHAT, data=pieces(body), headers=length) as response:
            await response.read()
        await until(lambda: len(gate.generations()) > logged)

    loading, slowest = asyncio.create_task(load()), 0
    while not loading.done():
        began = time.monotonic()
        async with session.get(gate.admin_url + "/healthz") as response:
            await response.read()
        slowest = max(slowest, time.monotonic() - began)
    await loading
    return slowest


async def main():
    runner = web.ServerRunner(web.Server(engine))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with (
        aiohttp.ClientSession() as session,
        gate_process(f"http://127.0.0.1:{runner.addresses[0][1]}") as gate,
    ):
        for name, body in LOADS.items():
            rounds = [await slowest_answer(session, gate, body) for _ in range(5)]
            print(f"{name}: {median(rounds) * 1000:.1f} ms")
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
