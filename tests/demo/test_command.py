"""`loop-gate demo`, run as a user runs it."""

import re
import socket
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

DEMO = [sys.executable, "-m", "gate", "demo"]


def test_enforce_gets_the_answer_with_a_fraction_of_the_tokens(tmp_path):
    output = subprocess.run(DEMO, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    shadow, enforce = re.findall(r"^(?:shadow|enforce) +([\d,]+) +[\d.]+ +(\w+)$", output, re.MULTILINE)
    assert shadow == ("8,000", "no")
    assert enforce[1] == "yes"
    assert int(enforce[0].replace(",", "")) < 2_000


def test_keep_stays_up_until_a_signal_and_leaves_nothing_behind(tmp_path):
    """Also as a shell's background job, which ignores SIGINT."""
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "-", *DEMO, "--keep"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = "".join(takewhile(lambda line: not line.startswith("tail -f"), demo.stdout))
            gate = ("127.0.0.1", int(re.search(r"curl http://127.0.0.1:(\d+)/v1/", output)[1]))
            config = Path(re.search(r"echo 'mode: shadow' > '?([^'\n]+)", output)[1])
            socket.create_connection(gate).close()
            assert config.read_text() == "mode: enforce\n"
        finally:
            demo.terminate()

    assert not config.parent.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(gate)
