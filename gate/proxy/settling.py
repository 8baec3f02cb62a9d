"""Analyses and reports finished exchanges, a moment later and several in a row.

A client often sends its next request the instant that it has a reply, and should not queue behind the
last one's telemetry. Code that runs several times in a row also finds the processor's caches warm.
"""

import asyncio
from collections.abc import Coroutine

from gate.proxy.exchange import Exchange

DELAY_SECONDS = 0.025
MAX_WAITING_BYTES = 256 << 10
"""An exchange that keeps more is analysed at once, to free its memory."""


class Settling:
    def __init__(self) -> None:
        self._waiting: list[Exchange] = []
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def add(self, exchange: Exchange) -> None:
        if exchange.lease.size > MAX_WAITING_BYTES:
            self._start(self._analyse_first(exchange))
            return
        self._waiting.append(exchange)
        if len(self._waiting) == 1:
            self._start(self._settle_waiting())

    async def _analyse_first(self, exchange: Exchange) -> None:
        await exchange.analyse()
        self.add(exchange)

    async def _settle_waiting(self) -> None:
        await asyncio.sleep(DELAY_SECONDS)
        waiting, self._waiting = self._waiting, []
        for exchange in waiting:
            await exchange.analyse()
            exchange.report()
            await asyncio.sleep(0)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
