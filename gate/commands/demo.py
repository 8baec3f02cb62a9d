"""`loop-gate demo`: one looping request in shadow mode, a flip of the config, and the same in enforce."""

import argparse
import asyncio
import signal

from gate.demo import tour


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="leave the gate and the engine up, for curl")


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # clean up as on Ctrl-C
    asyncio.run(tour.run(keep=args.keep))
    return 0
