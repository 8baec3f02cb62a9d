"""The Dockerfile's steps, carried out in a clean folder. No container is involved."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.deploy import support
from tests.deploy.support import LOOPING, ROOT, LocalPod, demo_pod

pytestmark = pytest.mark.skipif(
    not os.environ.get("LOOP_GATE_TEST_IMAGE"), reason="downloads packages; set LOOP_GATE_TEST_IMAGE=1"
)


def test_the_build_stage_gives_a_gate_that_runs_without_its_source(tmp_path, monkeypatch):
    _, build, final = re.split(r"(?m)^FROM .*", (ROOT / "deploy/Dockerfile").read_text())
    base, source, installed = tmp_path / "base", tmp_path / "src", tmp_path / "opt"
    subprocess.run([sys.executable, "-m", "venv", base], check=True)
    source.mkdir()
    env = os.environ | {"PATH": f"{base}/bin:{os.defpath}"}
    let_in = (ROOT / ".dockerignore").read_text().split()
    for instruction, rest in re.findall(
        r"(?m)^([A-Z]+) (.*)", build.replace("/opt/loop-gate", str(installed))
    ):
        if instruction == "ENV":
            env |= dict(pair.split("=") for pair in rest.split())
        elif instruction == "RUN":
            subprocess.run(rest, shell=True, check=True, cwd=source, env=env)
        elif instruction == "COPY":
            for name in rest.split()[:-1]:
                assert f"!{name}" in let_in
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    shutil.rmtree(source)
    monkeypatch.setattr(support, "BIN", installed / "bin")

    (entry_point,) = json.loads(re.search(r"ENTRYPOINT (.*)", final)[1])
    assert subprocess.run([installed / "bin" / entry_point, "--version"]).returncode == 0
    assert not [name for name in ("pytest", "matplotlib", "uv") if list(installed.glob(f"lib/*/*/{name}"))]
    with LocalPod(demo_pod(), {"config.yaml": "mode: enforce"}, tmp_path) as pod:
        assert pod.ask(LOOPING) == ("recovered", "stop")
