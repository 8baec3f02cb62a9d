"""`loop-gate inject`: add the sidecar to manifests, from standard input to standard output."""

import argparse
import re
import sys

from gate.errors import UserError
from gate.inject import MAX_BYTES, Options, inject, sidecar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image", type=image, help=f"the gate's image (default: {sidecar.IMAGE})")
    add("--otlp-endpoint", type=url, metavar="URL", help="where traces go, by OTLP/HTTP (default: nowhere)")
    add(
        "--container",
        dest="containers",
        action="append",
        default=[],
        metavar="NAME",
        help="the engine's container, where the manifest does not show it; may be repeated",
    )
    add(
        "--port",
        type=port,
        metavar="N",
        help="the engine's present port, where the manifest does not show it",
    )
    add(
        "--engine-port",
        type=port,
        metavar="N",
        help=f"the engine's new port (default: {sidecar.ENGINE_PORT})",
    )
    add("--admin-port", type=port, metavar="N", help=f"the gate's admin port (default: {sidecar.ADMIN_PORT})")
    add(
        "--grace-seconds",
        type=int,
        default=sidecar.GRACE_SECONDS,
        metavar="N",
        help="the least time that a stopping pod gets to finish its requests (default: %(default)s)",
    )
    add("--expose", action="store_true", help="serve on the pod's address an engine that listens on loopback")


def image(text: str) -> str:
    """An unset `$IMAGE` would otherwise restart the engine's pods with an image that they cannot pull."""
    if not re.fullmatch(r"\w\S*", text):
        raise ValueError(text)
    return text


def url(text: str) -> str:
    if not re.match(r"https?://\S|\$\(", text):
        raise argparse.ArgumentTypeError("expected a URL like http://jaeger:4318")
    return text


def port(text: str) -> int:
    if not 0 < int(text) < 1 << 16:
        raise ValueError(text)
    return int(text)


def run(args: argparse.Namespace) -> int:
    if sys.stdin.isatty():
        raise UserError("inject reads standard input: loop-gate inject < manifests.yaml")
    manifests, remarks = inject(sys.stdin.buffer.read(MAX_BYTES + 1), Options(**vars(args)))
    sys.stdout.buffer.write(manifests.encode())
    for remark in remarks:
        print(f"loop-gate: {remark}", file=sys.stderr)
    return 0
