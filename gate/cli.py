"""The `loop-gate` command. Only the chosen subcommand is imported, so `serve` stays small."""

import argparse
import os
import sys
from importlib import import_module
from importlib.metadata import version

from gate.errors import UserError

COMMANDS = {
    "serve": "run the proxy in front of an engine",
    "demo": "watch the gate catch a loop, with no GPU, model or network",
    "check": "validate a config file",
    "inject": "add the sidecar to Kubernetes manifests, from standard input to standard output",
    "scan": "find loops in saved model outputs",
    "calibrate": "fit the thresholds to saved outputs or to shadow logs",
    "report": "sum up the gate's logs",
}


def main(argv: list[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="loop-gate", description="Catches language models' loops.")
    parser.add_argument("--version", action="version", version=f"loop-gate {version('loop-gate')}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            command = import_module(f"gate.commands.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    try:
        status: int = command.run(args)
        sys.stdout.flush()
    except UserError as error:
        print(f"loop-gate: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # `| head`; Python would flush, and fail, once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return status
