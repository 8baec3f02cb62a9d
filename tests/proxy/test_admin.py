"""The admin port, and the config as it changes."""

import asyncio
import socket

import pytest
from aiohttp import web
from yarl import URL

from gate.config import ConfigError
from gate.proxy import admin
from gate.proxy.server import serving
from gate.reload import LiveConfig
from gate.telemetry import metrics
from tests.process import free_port, until
from tests.rig import HEALTHY, REASONING_LOOP, attempts, metric


async def test_a_change_is_applied_and_a_running_request_keeps_its_config(start):
    gate = await start("mode: shadow")
    live = gate.running.gateway.config
    running = asyncio.create_task(gate.ask(REASONING_LOOP | {"delay_ms": 4}, stream=True, max_tokens=400))
    await until(lambda: gate.engine.running)

    gate.config.write_text("mode: Enforce")

    await until(lambda: live.current.default.mode == "enforce")
    assert (await gate.ask(attempts(REASONING_LOOP, HEALTHY))).mark == ("recovered", 2)
    assert (await running).mark is None


async def test_a_bad_file_keeps_the_last_good_config_and_shows_everywhere(start):
    gate = await start("mode: enforce")
    live = gate.running.gateway.config

    gate.config.write_text("mode: shadow\nretry: {atempts: 2}")

    await until(lambda: live.error)
    shown = (await gate.admin("/config")).json
    assert (shown["mode"], shown["error"]) == (
        "enforce",
        "bad config: retry.atempts: unknown key; did you mean attempts?",
    )
    assert (gate.logs[-1]["error"], metric("config_ok")) == (shown["error"], 0)
    gate.config.write_text("mode: off")
    await until(lambda: not live.error)
    assert (live.current.default.mode, metric("config_ok")) == ("off", 1)


async def test_the_kubelets_symlink_swap_is_seen(tmp_path):
    for mode in ("shadow", "enforce"):
        (tmp_path / mode).mkdir()
        (tmp_path / mode / "config.yaml").write_text(f"mode: {mode}")
    (tmp_path / "..data").symlink_to("shadow")
    (tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    live = LiveConfig(tmp_path / "config.yaml")
    following = asyncio.create_task(live.follow())

    (tmp_path / "..new").symlink_to("enforce")
    (tmp_path / "..new").rename(tmp_path / "..data")

    assert await until(lambda: live.current.default.mode == "enforce")
    following.cancel()


def test_at_start_up_a_bad_file_is_an_error_unless_the_gate_fails_open(tmp_path):
    path = tmp_path / "config.yaml"
    assert LiveConfig(path, fail_open=True).current.default.mode == "shadow"

    path.write_text("mode: enforce\nenforce_percent: 101")

    assert (LiveConfig(path, fail_open=True).current.default.mode, metric("config_ok")) == ("off", 0)
    with pytest.raises(ConfigError, match="enforce_percent"):
        LiveConfig(path)


async def test_drain_waits_for_generations_and_stops_no_traffic(start, monkeypatch):
    monkeypatch.setattr(admin, "QUIET_SECONDS", 0.05)
    gate = await start()
    stalled = asyncio.create_task(gate.ask({"then": "stall"}))
    await until(lambda: gate.engine.running)
    draining = asyncio.create_task(gate.admin("/drain"))
    await asyncio.sleep(0.2)

    during = await gate.ask(HEALTHY)

    assert (during.status, during.headers["Connection"], draining.done()) == (200, "close", False)
    stalled.cancel()
    assert (await draining).status == 200
    assert "Connection" not in (await gate.ask(HEALTHY)).headers


async def test_metrics_count_outcomes_loops_and_attempts(start):
    gate, labels = await start(), {"model": "scripted", "mode": "enforce"}

    def counts():
        return [
            metric("requests_total", outcome="recovered", **labels),
            metric("loops_total", rule="exact", channel="reasoning", **labels),
            metric("attempts_total", **labels),
        ]

    before = counts()
    await gate.ask(attempts(REASONING_LOOP, REASONING_LOOP, HEALTHY))
    await gate.logged()

    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 2, 3]
    assert [(await gate.admin(path)).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3


async def test_model_names_that_clients_make_up_add_a_bounded_number_of_labels(start, monkeypatch):
    async def accept_any_name(request):
        return web.json_response({"choices": []})

    monkeypatch.setattr(metrics, "_models", set())
    gate = await start("mode: shadow", accept_any_name)

    for number in range(metrics.MAX_MODELS + 20):
        await gate.ask({}, model=f'made-up\n"{number}')
    await gate.logged()

    lines = (await gate.admin("/metrics")).body.decode().splitlines()
    assert (
        sum(line.startswith("loop_gate_attempts_total") and "made-up" in line for line in lines)
        == metrics.MAX_MODELS
    )


async def test_the_admin_port_opens_only_once_the_models_port_has(stack):
    port, admin_port = free_port(), free_port()

    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    gate = serving(URL(f"http://127.0.0.1:{free_port()}"), LiveConfig(None), port=port, admin_port=admin_port)
    starting = asyncio.create_task(stack.enter_async_context(gate))
    while not starting.done():
        assert is_open(port) or not is_open(admin_port)
        await asyncio.sleep(0)
    await starting
