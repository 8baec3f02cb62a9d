import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp.test_utils import unused_port
from ruamel.yaml import YAML

SKILL = (Path(__file__).parents[2] / "skills/loop-gate/SKILL.md").read_text()


def test_the_skill_has_the_front_matter_that_agents_load():
    front = YAML(typ="safe").load(SKILL.split("---\n")[1])

    assert (front.keys(), front["name"]) == ({"name", "description"}, "loop-gate")
    assert len(front["description"]) <= 1024


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="needs curl and bash")
def test_the_rehearsal_runs_as_written_and_gives_what_it_promises(tmp_path):
    pytest.importorskip("matplotlib")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", SKILL.partition("\n## Rehearse")[2], re.DOTALL))
    ports = {port: str(unused_port()) for port in ("8470", "8471", "8472")}
    script = re.sub("|".join(ports), lambda match: ports[match[0]], script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TMPDIR": str(tmp_path), "no_proxy": "127.0.0.1"}
    shell = subprocess.Popen(
        ["bash", "-ec", script], env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        out = " ".join(shell.communicate(timeout=180)[0].split())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    assert shell.returncode == 0
    for promised in ("Loops: 1 of 3", "30 requests", "have cut 5", "No threshold changes", "1 recovered"):
        assert promised in out
    assert "Loops: 1 of 1 output" in out.partition("1 recovered")[2]
