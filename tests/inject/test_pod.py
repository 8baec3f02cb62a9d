"""What changes in a pod besides the engine's port."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from aiohttp import web

from gate.errors import UserError
from tests.inject.support import deployment, engine, gate_flag, injected, load_all, run

PORTS = [{"name": "http", "containerPort": 8000, "hostPort": 8000}]


@pytest.mark.parametrize("port", [8000, "http"])
def test_only_readiness_goes_through_the_gate(port):
    probe = {"httpGet": {"path": "/health", "port": port}}
    before = engine(
        ports=PORTS, livenessProbe=probe, readinessProbe=probe, startupProbe={"tcpSocket": {"port": port}}
    )

    after = injected(deployment(before))["containers"][0]

    assert after["livenessProbe"]["httpGet"] == {"path": "/health", "port": 8001}
    assert after["startupProbe"]["tcpSocket"] == {"port": 8001}
    assert after["readinessProbe"] == probe
    assert after["ports"] == PORTS


def test_an_open_gate_does_not_make_a_loading_engine_ready():
    after = injected(deployment(engine(readinessProbe={"tcpSocket": {"port": 8000}})))["containers"][0]

    assert after["readinessProbe"] == {"httpGet": {"path": "/readyz", "port": 9901}}


def test_a_liveness_command_follows_the_engine():
    probe = {"exec": {"command": ["curl", "-m", "18000", "http://localhost:8000/health"]}}

    after = injected(deployment(engine(livenessProbe=probe)))["containers"][0]

    assert after["livenessProbe"]["exec"]["command"] == [
        "curl",
        "-m",
        "18000",
        "http://localhost:8001/health",
    ]


def test_a_hung_engine_is_restarted_as_soon_as_before():
    spec = injected(
        deployment(engine(livenessProbe={"tcpSocket": {"port": 8000}}), terminationGracePeriodSeconds=45)
    )

    assert spec["terminationGracePeriodSeconds"] == 1800
    assert spec["containers"][0]["livenessProbe"]["terminationGracePeriodSeconds"] == 45


def test_a_longer_grace_period_stays():
    spec = injected(deployment(engine(), terminationGracePeriodSeconds=7200))

    assert spec["terminationGracePeriodSeconds"] == 7200


async def test_an_existing_hook_runs_and_then_the_drain(aiohttp_server, tmp_path):
    marker, seen = tmp_path / "it's done", []

    async def drain(_):
        seen.append(marker.exists())
        return web.Response()

    app = web.Application()
    app.router.add_get("/drain", drain)
    admin = await aiohttp_server(app)
    before = engine(lifecycle={"preStop": {"exec": {"command": ["touch", str(marker)]}}})
    hook = injected(deployment(before), admin_port=admin.port)["containers"][0]["lifecycle"]["preStop"]

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(*hook["exec"]["command"], env={"PATH": path})

    assert await process.wait() == 0
    assert seen == [True]


def test_a_hook_that_cannot_be_joined_is_kept_with_a_warning():
    lifecycle = {"preStop": {"httpGet": {"path": "/bye", "port": 8000}}}

    output, remarks = run(json.dumps(deployment(engine(lifecycle=lifecycle))))

    assert load_all(output)[0]["spec"]["template"]["spec"]["containers"][0]["lifecycle"] == lifecycle
    assert ":9901/drain" in remarks[0]


def test_ports_that_the_pod_uses_are_avoided():
    envoy = {"name": "envoy", "ports": [{"containerPort": 9901}], "args": ["--listen=:8001"]}

    spec = injected(deployment(engine(), envoy))

    assert (gate_flag(spec, "--upstream"), gate_flag(spec, "--admin-port")) == (
        "http://127.0.0.1:8002",
        "9902",
    )
    assert spec["containers"][0]["lifecycle"]["preStop"]["httpGet"] == {"path": "/drain", "port": 9902}


def test_a_low_port_is_opened_to_the_gate_where_that_can_be_done():
    spec = injected(deployment(engine(args=["--port=80"])))

    assert spec["securityContext"]["sysctls"] == [
        {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
    ]
    with pytest.raises(UserError, match="host's port 80"):
        injected(deployment(engine(args=["--port=80"]), hostNetwork=True))


@pytest.mark.parametrize(
    ("requests", "is_guaranteed"),
    [
        ({}, True),
        ({"cpu": "8000m", "memory": "65536Mi"}, True),
        ({"cpu": 8.0}, True),
        ({"memory": "64G"}, False),
    ],
)
def test_a_pod_keeps_its_quality_of_service(requests, is_guaranteed):
    spec = injected(
        deployment(engine(resources={"limits": {"cpu": 8, "memory": "64Gi"}, "requests": requests}))
    )

    resources = spec["initContainers"][0]["resources"]
    assert (resources["requests"] == resources["limits"]) == is_guaranteed


def test_an_engine_on_ipv6_is_reached_on_ipv6():
    assert gate_flag(injected(deployment(engine(args=["--host", "::"]))), "--upstream") == "http://[::1]:8001"


def test_injecting_again_sets_a_new_image_and_endpoint():
    once, _ = run(json.dumps(deployment(engine())), otlp_endpoint="http://old:4318")

    twice, _ = run(once, image="registry.example/loop-gate:2", otlp_endpoint="http://new:4318")

    assert twice == once.replace("loop-gate:0.1.0", "registry.example/loop-gate:2").replace("//old", "//new")
    assert "registry.example" in twice


def test_a_pod_can_opt_out():
    workload = deployment(engine())
    workload["spec"]["template"]["metadata"]["annotations"] = {"loop-gate/inject": "disabled"}

    assert injected(workload) == workload["spec"]["template"]["spec"]
