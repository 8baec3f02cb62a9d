"""One pod replaces another under steady load on keep-alive connections, with loops being retried."""

import asyncio
import json
import re
from collections import Counter
from itertools import cycle, product

import aiohttp

from tests.deploy.support import HEALTHY, LOOPING, LocalPod, chat, demo_pod, get, until

ENFORCE = {"config.yaml": "mode: enforce"}
ANSWERS = {
    HEALTHY: "Hello from the demo engine.",
    LOOPING: "It runs 8 times: for 3, 5, 7, 9, 11, 13, 15 and 17.",
}
ENDPOINT_DELAY_SECONDS = 1


class Gateway:
    """Clients behind a Service: a new connection goes to the present endpoint, and an open one stays put."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.served, self.lost = Counter(), []
        self._open = True
        kinds = list(product(ANSWERS, (False, True)))
        self._clients = asyncio.gather(*(self._client(kinds[n:] + kinds[:n]) for n in [0, 1, 2, 3] * 4))

    async def close(self):
        self._open = False
        await self._clients

    async def _client(self, kinds):
        async with aiohttp.ClientSession() as session:
            pod = None
            for prompt, stream in cycle(kinds):
                if not self._open:
                    return
                pod = pod or self.endpoint
                try:
                    async with session.post(
                        pod.url(8000, "/v1/chat/completions"), json=chat(prompt, stream=stream)
                    ) as reply:
                        body = await reply.text()
                    assert (reply.status, _answer(body, stream)) == (200, ANSWERS[prompt])
                    self.served[pod] += 1
                    pod = None if reply.headers.get("Connection") == "close" else pod
                except Exception as error:  # whatever is wrong with a reply, it is lost
                    self.lost.append(error)
                    pod = None


def _answer(body, stream):
    if not stream:
        return json.loads(body)["choices"][0]["message"]["content"].strip()
    assert body.endswith("data: [DONE]\n\n")
    events = [json.loads(data) for data in re.findall(r"data: (\{.*)", body)]
    return "".join(choice["delta"].get("content") or "" for e in events for choice in e["choices"]).strip()


def _retrying(pod):
    return re.search(r"(?m)^loop_gate_retries_in_flight [1-9]", get(pod.url(9901, "/metrics"))[0])


async def _roll(folder, *, hook):
    with LocalPod(demo_pod(), ENFORCE, folder) as old, LocalPod(demo_pod(), ENFORCE, folder) as new:
        gateway = Gateway(old)
        try:
            await asyncio.to_thread(until, lambda: _retrying(old))
            deleted = asyncio.create_task(asyncio.to_thread(old.delete, hook=hook))
            await asyncio.sleep(ENDPOINT_DELAY_SECONDS)
            gateway.endpoint = new
            status = await deleted
        finally:
            await gateway.close()
    return status, gateway.lost, gateway.served[old], gateway.served[new]


async def test_a_rollout_loses_nothing(tmp_path):
    status, lost, by_old, by_new = await _roll(tmp_path, hook=True)

    assert (status, lost) == (0, [])
    assert min(by_old, by_new) >= 16


async def test_the_same_rollout_without_the_hook_loses_requests(tmp_path):
    _, lost, _, _ = await _roll(tmp_path, hook=False)

    assert lost
