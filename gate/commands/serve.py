"""`loop-gate serve`: the proxy."""

import argparse
import asyncio
import contextlib
import ctypes
import gc
import resource
import signal
import socket
import sys
from pathlib import Path

import uvloop

from gate.dialects.call import ENGINE_KINDS
from gate.proxy.server import serving
from gate.proxy.upstream import parse_url
from gate.reload import LiveConfig
from gate.telemetry import log
from gate.telemetry.tracing import Tracing, from_environment

ADMIN_PORT = 9901
FLUSH_SECONDS = 2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="the engine, such as http://127.0.0.1:8001")
    add("--host", default="127.0.0.1", help="the address of both ports (default: %(default)s)")
    add("--port", type=port, default=8000, help="for clients (default: %(default)s)")
    add(
        "--admin-port",
        type=port,
        help=f"for health, metrics and config (default: {ADMIN_PORT}, if it is free)",
    )
    add("--config", type=Path, metavar="FILE", help="YAML, reloaded when it changes (default: shadow mode)")
    add("--engine", type=str.lower, choices=ENGINE_KINDS, help="what the upstream is (default: ask it)")
    add("--fail-open", action="store_true", help="serve even if the config is missing or bad at start-up")


def port(text: str) -> int:
    if not 0 <= int(text) < 1 << 16:
        raise ValueError(text)
    return int(text)


def run(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        stack.callback(log.start().close, FLUSH_SECONDS)
        if tracing := from_environment():
            stack.callback(tracing.stop, FLUSH_SECONDS)
        _tune_process()
        uvloop.run(_serve(args, tracing))
    return 0


async def _serve(args: argparse.Namespace, tracing: Tracing | None) -> None:
    url, stop, loop = parse_url(args.upstream), asyncio.Event(), asyncio.get_running_loop()
    config = LiveConfig(args.config, fail_open=args.fail_open)
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop.set)
    async with serving(
        url,
        config,
        host=args.host,
        port=args.port,
        admin_port=_usual_admin_port(args.host) if args.admin_port is None else args.admin_port,
        engine=args.engine,
        tracing=tracing,
    ) as running:
        log.logger.info(
            "serving", host=args.host, port=running.port, admin_port=running.admin_port, upstream=str(url)
        )
        await stop.wait()
        log.logger.info("stopping", in_flight=running.gateway.generations)
        loop.remove_signal_handler(signal.SIGINT)  # Ctrl-C once more does not wait


def _usual_admin_port(host: str) -> int:
    """A second gate on the same machine takes any free port, and logs it."""
    try:
        socket.create_server((host, ADMIN_PORT)).close()
    except OSError:
        return 0
    return ADMIN_PORT


def _tune_process() -> None:
    # Each stream takes two sockets, and the usual soft limit is 1,024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # By default glibc hands each large body's memory back to the kernel, and faults it in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)
    # A full collection pauses every stream; it need not walk the imported modules.
    gc.freeze()
    gc.set_threshold(10_000)
    # The exporter's thread would otherwise keep tokens waiting for 5 ms at a time.
    sys.setswitchinterval(0.0005)
