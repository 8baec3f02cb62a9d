"""The forms that manifests come in."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.cli import main
from gate.errors import UserError
from gate.inject import MAX_BYTES
from tests.inject.support import SAMPLES, deployment, engine, injected, load_all, run

POD, _, SHELL = (path.read_text() for path in SAMPLES)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_second_run_changes_nothing(path):
    once, _ = run(path.read_bytes())

    assert once.count("name: gate-admin") == 1
    assert run(once)[0] == once


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same(path, encoding):
    assert run(path.read_text().replace("\n", "\r\n").encode(encoding)) == run(path.read_bytes())


def test_other_documents_and_comments_are_kept():
    output, _ = run(SHELL)

    assert output.startswith(SHELL.splitlines()[0])
    assert output.endswith(SHELL[SHELL.index("---") :])
    assert [document["kind"] for document in load_all(output)] == ["Deployment", "Service"]


def test_a_change_does_not_leak_through_an_alias():
    spec = load_all(run(SHELL)[0])[0]["spec"]

    server = spec["template"]["spec"]["containers"][0]
    assert spec["selector"]["matchLabels"] == {"app": "chat"}
    assert spec["template"]["metadata"]["labels"] == {"app": "chat", "loop-gate/sidecar": "true"}
    assert [server[probe]["httpGet"]["port"] for probe in ("livenessProbe", "readinessProbe")] == [
        8002,
        "http",
    ]


def test_of_a_repeated_key_the_last_counts():
    source = POD.replace("      args:", "      args: [--port=1]\n      args:")

    assert run(source)[0] == run(POD)[0]


def test_a_comment_does_not_slip_into_a_reindented_block():
    lines = ["annotations:", "\tnote: |", "\t\ttext", "\t# comment", "\tmode: 0644", "name: embedded"]
    source = POD.replace("  name: embedded", "\n".join(f"\t{line}" for line in lines).expandtabs())

    assert load_all(run(source)[0])[0]["metadata"]["annotations"] == {"note": "text\n", "mode": 0o644}


_TRICKY = [
    "yes",
    "No",
    "on",
    "y",
    "~",
    "null",
    "0644",
    "1_0",
    "1e3",
    "0x1F",
    "1:30",
    "2027-01-04",
    "",
    "=",
    "<<",
]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.dictionaries(
        *[st.sampled_from(_TRICKY) | st.text(" \n\t#:-'\"a1é\x85\u2028😀", max_size=8)] * 2, max_size=4
    )
)
def test_text_in_json_stays_the_same_text(selector):
    assert injected(deployment(engine(), nodeSelector=selector))["nodeSelector"] == selector


def test_flow_style_comes_out_as_yaml_that_is_not_taken_for_json():
    source = json.dumps(deployment(engine()))

    output, _ = run(f"---\n{source}")

    assert not output.startswith("{")
    assert load_all(output) == load_all(run(source)[0])


def test_json_values_may_follow_one_another():
    source = "".join(json.dumps(deployment(engine(), name=name), indent="\t") for name in "ab")

    assert run(source)[0].count("name: gate-admin") == 2


def test_what_the_server_added_is_dropped_and_what_a_controller_owns_is_left():
    parent, child = deployment(engine()), deployment(engine()) | {"kind": "ReplicaSet"}
    parent["metadata"] |= {"uid": "u", "resourceVersion": "7", "managedFields": [{}]}
    child["metadata"]["ownerReferences"] = [{"uid": "u"}]

    output, _ = run(json.dumps({"kind": "List", "items": [parent | {"status": {}}, child]}))

    first, second = load_all(output)[0]["items"]
    assert (first["metadata"], "status" in first) == ({"name": "llm"}, False)
    assert second == child


def test_of_a_leader_and_its_workers_only_the_leader_gets_a_gate():
    pod = deployment(engine())["spec"]["template"]
    templates = {"workerTemplate": pod, "leaderTemplate": pod}

    output, _ = run(json.dumps({"kind": "LeaderWorkerSet", "spec": {"leaderWorkerTemplate": templates}}))

    after = load_all(output)[0]["spec"]["leaderWorkerTemplate"]
    assert after["workerTemplate"] == pod
    assert after["leaderTemplate"]["spec"]["initContainers"][0]["name"] == "loop-gate"


def test_a_kind_that_inject_does_not_know_is_reported():
    _, remarks = run(json.dumps([deployment(engine()) | {"kind": "RayCluster"}, deployment(engine())]))

    assert remarks == ["RayCluster/llm: left without a gate: inject does not change this kind"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("# nothing\n---\n", "no manifest"),
        ("kind: A\n---\nkind: B\n\tx: [", "line 4"),
        ("kind: A\n---\nError: no such chart", "document 2: .*`kind`"),
        ("kind: Pod\nspec: {containers: [{name: a, args: x}]}", r"Pod/None: .*containers\[0\].args"),
        (b"kind: \xff", "not YAML or JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("a: &0 [x]\n" + "".join(f"{n}: &{n + 1} [*{n}, *{n}]\n" for n in range(40)), "aliases stand for"),
        (b" " * (MAX_BYTES + 1), "larger than 32 MiB"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_bad_input_is_refused_with_its_cause(source, message):
    with pytest.raises(UserError, match=message):
        run(source)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.integers(0, len(SHELL)),
    st.integers(0, 40),
    st.sampled_from(["", "\n", " ", ": ", "[]", "- ", "'", "&", "1"]),
)
def test_a_damaged_manifest_is_refused_or_injected_once(at, length, text):
    with suppress(UserError):
        once, _ = run(SHELL[:at] + text + SHELL[at + length :])

        assert run(once)[0] == once


def test_the_command_prints_no_manifest_when_one_workload_is_in_doubt():
    source = f"{POD}---\n{json.dumps(deployment(engine(), engine(name='draft')))}"

    done = subprocess.run(
        [sys.executable, "-m", "gate", "inject"], input=source, capture_output=True, text=True
    )

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("loop-gate: Deployment/llm: containers model and draft")


@pytest.mark.parametrize("flag", ["--image=", "--image=:0.1.0", "--otlp-endpoint=jaeger:4318"])
def test_an_unset_image_or_an_endpoint_that_is_no_url_is_refused(capsys, flag):
    with pytest.raises(SystemExit):
        main(["inject", flag])

    assert f"argument {flag.partition('=')[0]}:" in capsys.readouterr().err
