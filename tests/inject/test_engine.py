"""Finding the engine, and moving its port."""

import json
import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.errors import UserError
from tests.inject.support import deployment, engine, gate_flag, injected, load_all, run

GPU = {"limits": {"nvidia.com/gpu": 1}}
P_9000 = [{"name": "P", "value": "9000"}]
SGLANG = ["python3", "-m", "sglang.launch_server", "--host", "0.0.0.0"]


def script(text, **fields):
    return engine(command=["/bin/sh", "-c"], args=[text], **fields)


@pytest.mark.parametrize(
    ("before", "after", "port", "kind"),
    [
        ({}, {"args": ["--port", "8001"]}, 8000, "vllm"),
        ({"args": ["m", "--port", "9000"]}, {"args": ["m", "--port", "8001"]}, 9000, "vllm"),
        ({"args": ["--port", 9000]}, {"args": ["--port", "8001"]}, 9000, "vllm"),
        ({"args": ["--port=9000", "m"]}, {"args": ["--port=8001", "m"]}, 9000, "vllm"),
        ({"args": ["--port", "8001"]}, {"args": ["--port", "8002"]}, 8001, "vllm"),
        ({"args": ["--port", "1", "--port", "9000"]}, {"args": ["--port", "8001"] * 2}, 9000, "vllm"),
        (
            {"command": ["vllm", "serve", "m"]},
            {"command": ["vllm", "serve", "m", "--port", "8001"]},
            8000,
            "vllm",
        ),
        (
            {"command": ["/opt/bin/vllm", "serve", "--port"], "args": ["9000"]},
            {"args": ["8001"]},
            9000,
            "vllm",
        ),
        (
            {
                "image": "own",
                "command": ["python", "-m", "vllm.entrypoints.openai.api_server"],
                "args": ["-x"],
            },
            {"args": ["-x", "--port", "8001"]},
            8000,
            "vllm",
        ),
        (
            {"image": "own", "args": ["--max_model_len=9"]},
            {"args": ["--max_model_len=9", "--port", "8001"]},
            8000,
            "vllm",
        ),
        (
            {"args": ["--port", "$(P)"], "env": [{"name": "P", "value": "7000"}]},
            {"args": ["--port", "8001"]},
            7000,
            "vllm",
        ),
        (
            {"args": ["--config", "c.yaml"], "ports": [{"containerPort": 7000}]},
            {"args": ["--config", "c.yaml", "--port", "8001"]},
            7000,
            "vllm",
        ),
        ({"args": ["--host", "$(POD_IP)"]}, {"args": ["--host", "0.0.0.0", "--port", "8001"]}, 8000, "vllm"),
        ({"image": "own", "command": SGLANG}, {"command": [*SGLANG, "--port", "8001"]}, 30000, "sglang"),
        (
            {"image": "lmsysorg/sglang", "args": SGLANG},
            {"args": [*SGLANG, "--port", "8001"]},
            30000,
            "sglang",
        ),
    ],
)
def test_the_gate_takes_the_port_wherever_the_arguments_set_it(before, after, port, kind):
    spec = injected(deployment(engine(**before)))

    moved = spec["containers"][0]
    assert {key: moved[key] for key in before | after} == before | after
    assert (gate_flag(spec, "--port"), gate_flag(spec, "--engine")) == (str(port), kind)
    assert gate_flag(spec, "--upstream") == f"http://127.0.0.1:{8002 if port == 8001 else 8001}"


@pytest.mark.parametrize(
    ("before", "after", "port"),
    [
        ("vllm serve m", "exec vllm serve m --port 8001", 8000),
        ("exec vllm serve m --port='9000'", "exec vllm serve m --port=8001", 9000),
        ("cd /é && A=1 vllm serve m >log 2>&1", "cd /é && A=1 exec vllm serve m --port 8001 >log 2>&1", 8000),
        ("vllm serve m >log --port 9000", "exec vllm serve m >log --port 8001", 9000),
        ("vllm serve \\\n  m # --port 1\n", "exec vllm serve \\\n  m --port 8001 # --port 1\n", 8000),
        ("ray start --port 6379; vllm serve m", "ray start --port 6379; exec vllm serve m --port 8001", 8000),
        ("echo vllm serve; vllm serve m", "echo vllm serve; exec vllm serve m --port 8001", 8000),
        ("vllm serve m --port ${P:-9000}", "exec vllm serve m --port 8001", 9000),
        ("P=9000; vllm serve m --port $P", "P=9000; exec vllm serve m --port 8001", 9000),
        ("A='--port 9000'; vllm serve $A", "A='--port 9000'; exec vllm serve $A --port 8001", 9000),
        ("vllm serve m -tp $$(nproc)", "exec vllm serve m -tp $$(nproc) --port 8001", 8000),
        ("P=9000; vllm serve m --port $${P}", "P=9000; exec vllm serve m --port 8001", 9000),
        ("vllm serve \\\n  m \\\n", "exec vllm serve \\\n  m --port 8001 \\\n", 8000),
        ("a || P=9000; vllm serve m --port $P", "a || P=9000; exec vllm serve m --port 8001", 9000),
        ("vllm serve m | tee log", "vllm serve m --port 8001 | tee log", 8000),
        ("time vllm serve m", "time vllm serve m --port 8001", 8000),
        ("vllm serve m & wait", "vllm serve m --port 8001 & wait", 8000),
        ("trap bye EXIT; vllm serve m", "trap bye EXIT; vllm serve m --port 8001", 8000),
        (
            "if a; then exec vllm serve m; else exec vllm serve m --headless; fi",
            "if a; then exec vllm serve m --port 8001; else exec vllm serve m --headless; fi",
            8000,
        ),
        (
            "cat <<E\nvllm serve x\nE\nvllm serve m",
            "cat <<E\nvllm serve x\nE\nexec vllm serve m --port 8001",
            8000,
        ),
    ],
)
def test_in_a_script_only_the_engines_command_changes(before, after, port):
    spec = injected(deployment(script(before)))

    assert spec["containers"][0]["args"] == [after]
    assert gate_flag(spec, "--port") == str(port)


@pytest.fixture(scope="module")
def fake_vllm(tmp_path_factory):
    path = tmp_path_factory.mktemp("bin") / "vllm"
    path.write_text("#!/bin/sh\nprintf '%s\\0' $$ \"$@\"\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    arguments=st.lists(st.text("ab é;&|#'\"{}$\\\n", min_size=1, max_size=6), max_size=3),
    gap=st.sampled_from([" ", "  ", "\t", " \\\n  "]),
    before=st.sampled_from(["", "set -e\n", "true && ", "# it's vllm serve\n", "export A=1; "]),
    after=st.sampled_from(["", "\n", ";", " # done", " 2>&1"]),
)
def test_a_real_shell_becomes_the_engine_with_the_same_arguments(fake_vllm, arguments, gap, before, after):
    line = before + gap.join(["vllm", "serve", *map(shlex.quote, arguments)]) + after
    moved = injected(deployment(script(line)))["containers"][0]

    shell = subprocess.Popen(
        moved["command"] + moved["args"], env=fake_vllm, stdout=subprocess.PIPE, text=True
    )

    assert shell.communicate()[0].split("\0") == [str(shell.pid), "serve", *arguments, "--port", "8001", ""]


@pytest.mark.parametrize(
    ("containers", "flag", "options", "port"),
    [
        (
            [engine(), engine(name="draft", args=["--port=9000"])],
            "--container",
            {"containers": ["draft"]},
            9000,
        ),
        ([engine(image="own", args=["--port", "9000"])], "--container", {"containers": ["model"]}, 9000),
        (
            [engine(command=["/run", "--port=9000"], resources=GPU)],
            "--container",
            {"containers": ["model"]},
            9000,
        ),
        ([script("vllm serve m --port $PORT")], "--port", {"port": 9000}, 9000),
        ([script("P=1; P=2; vllm serve m --port ${P:-3}")], "--port", {"port": 9000}, 9000),
        ([script('A=(--port 9000); vllm serve "${A[@]}"')], "--port", {"port": 9000}, 9000),
        ([script('[ -n "$P" ] || P=8000; vllm serve --port $P', env=P_9000)], "--port", {"port": 9000}, 9000),
        ([script("if a; then P=1; fi; vllm serve --port $P", env=P_9000)], "--port", {"port": 9000}, 9000),
        ([engine(args=["$(EXTRA_ARGS)"])], "--port", {"port": 9000}, 9000),
        ([script("vllm serve a & vllm serve b --port 9000")], "--port", {"port": 9000}, 9000),
        ([engine(args=["--config", "c.yaml"])], "--port", {"port": 9000}, 9000),
        ([engine(ports=[{"containerPort": 9000}])], "--port", {"port": 9000}, 9000),
        ([engine(args=["--host", "127.0.0.1"]), {"name": "auth"}], "--expose", {"expose": True}, 8000),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(containers, flag, options, port):
    with pytest.raises(UserError, match=flag):
        injected(deployment(*containers))

    assert gate_flag(injected(deployment(*containers), **options), "--port") == str(port)


def test_a_script_overrides_the_manifests_variable():
    workload = deployment(script("export P=7000 && vllm serve m --port $P", env=P_9000))

    assert gate_flag(injected(workload), "--port") == "7000"


@pytest.mark.parametrize("launch", ['bash -c "$C"', "eval $C", 'time eval "$C"'])
def test_an_engine_in_an_inner_script_is_not_given_a_flag_that_would_never_reach_it(launch):
    workload = deployment(script(f'C="vllm serve m --port 9000 | tee log"; {launch}'))

    with pytest.raises(UserError, match="move the engine to a new port yourself"):
        injected(workload, containers=["model"])


@pytest.mark.parametrize("host", ["${HOST:-0.0.0.0}", "fd00::5"])
def test_an_engine_that_is_moved_to_ipv4_is_reached_there(host):
    spec = injected(deployment(script(f"vllm serve m --host {host}", envFrom=[{"secretRef": {"name": "s"}}])))

    assert spec["containers"][0]["args"] == ["exec vllm serve m --host 0.0.0.0 --port 8001"]
    assert gate_flag(spec, "--upstream") == "http://127.0.0.1:8001"


def test_an_engine_behind_an_opaque_script_is_moved_by_its_owner():
    workload = deployment(engine(image="own", command=["/start.sh"]))
    with pytest.raises(UserError, match="--engine-port"):
        injected(workload, containers=["model"], port=8000)

    spec = injected(workload, containers=["model"], port=8000, engine_port=7000)

    assert spec["containers"][0]["command"] == ["/start.sh"]
    assert (gate_flag(spec, "--upstream"), gate_flag(spec, "--engine")) == ("http://127.0.0.1:7000", None)


@pytest.mark.parametrize("flag", ["--ssl-certfile=c", "--grpc", "--uds=/s"])
def test_an_engine_that_does_not_speak_plain_http_is_refused(flag):
    with pytest.raises(UserError, match="only plain HTTP"):
        injected(deployment(engine(args=[flag])))


@pytest.mark.parametrize(
    "other",
    [
        engine(image="vllm/vllm-router", args=["--port", "8000"]),
        engine(command=["lmcache_server"]),
        engine(command=["vllm", "bench", "serve"]),
        engine(command=["python", "-m", "sglang_router.launch_router"]),
        engine(args=["m", "--headless"], resources=GPU),
    ],
)
def test_routers_caches_and_workers_get_no_gate(other):
    workloads = [deployment(other, name="other"), deployment(engine())]

    output, remarks = run(json.dumps(workloads))

    assert load_all(output)[0] == workloads[0]
    assert remarks == ["Deployment/other: left without a gate"]


def test_a_misspelt_container_is_an_error():
    with pytest.raises(UserError, match="--container modle: no such container among model"):
        injected(deployment(engine()), containers=["modle"])


def test_a_shell_that_would_swallow_sigterm_gets_a_warning():
    assert "SIGTERM" in run(json.dumps(deployment(script("vllm serve m | tee log"))))[1][0]
