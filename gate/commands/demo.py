"""`loop-gate demo`: one looping request in shadow mode, a flip of the config, and the same in enforce."""

import argparse
import asyncio
import signal
from contextlib import suppress

from gate.demo import tour


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="leave the gate and the engine up, for curl")


def run(args: argparse.Namespace) -> int:
    with suppress(asyncio.CancelledError):
        asyncio.run(_until_terminated(args.keep))
    return 0


async def _until_terminated(keep: bool) -> None:
    """SIGTERM cleans up as Ctrl-C does."""
    task = asyncio.create_task(tour.run(keep))
    signal.signal(signal.SIGTERM, lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))
    await task
