"""Which requests are enforced."""

import asyncio

import pytest
from aiohttp import web

from gate.demo.engine import Engine
from tests.rig import HEALTHY, REASONING_LOOP

LOOP = REASONING_LOOP | {"retry": HEALTHY}


@pytest.mark.parametrize(
    ("config", "fields", "mode", "outcome"),
    [
        ("mode: off", {}, "off", "unwatched"),
        ("mode: enforce", {"headers": {"X-Loop-Gate": "OFF"}}, "off", "unwatched"),
        ("mode: enforce", {"headers": {"X-Loop-Gate": "shadow"}}, "shadow", "would_have_cut"),
        ("mode: enforce", {"loop_gate": "shadow"}, "shadow", "would_have_cut"),
        ("mode: enforce", {"loop_gate": ["nonsense"]}, "enforce", "recovered"),
        ("mode: shadow", {"loop_gate": "enforce"}, "shadow", "would_have_cut"),
        ("{mode: enforce, allow_opt_out: false}", {"loop_gate": "off"}, "enforce", "recovered"),
        ("{mode: enforce, enforce_percent: 0}", {}, "shadow", "would_have_cut"),
        ("{mode: off, models: {'scr*': {mode: enforce}}}", {}, "enforce", "recovered"),
        ("{mode: enforce, models: {other: {mode: off}}}", {}, "enforce", "recovered"),
        ("{mode: enforce, models: {scripted: {detect: {repeat_chars: 100000}}}}", {}, "enforce", "healthy"),
    ],
)
async def test_config_and_opt_out_decide_the_mode(start, config, fields, mode, outcome):
    gate = await start(config)

    await gate.ask(LOOP, max_tokens=400, **fields)

    line = await gate.logged()
    assert (line["mode"], line["outcome"]) == (mode, outcome)


async def test_enforce_percent_splits_the_traffic(start):
    gate = await start("{mode: enforce, enforce_percent: 50}")

    for _ in range(40):
        await gate.ask(HEALTHY)
    await gate.logged()

    assert {line.get("mode") for line in gate.logs if line["event"] == "generation"} == {"shadow", "enforce"}


async def test_before_a_possible_vendor_only_named_models_are_enforced(start):
    gate = await start("mode: enforce", Engine("generic"))

    assert (await gate.ask(LOOP, max_tokens=400)).mark is None
    assert (await gate.logged())["reason"] == "unknown_engine"
    assert "--engine" in (await gate.admin("/config")).json["note"]
    assert "engine_unknown" in [line["event"] for line in gate.logs]

    gate = await start("{mode: enforce, models: {scripted: {}}}", Engine("generic"))
    assert (await gate.ask(LOOP)).mark == ("recovered", 2)


async def test_the_engine_is_learnt_with_a_callers_key_which_serves_no_other_caller(start):
    gate = await start(upstream=Engine(api_key="hush"))

    assert (await gate.ask(LOOP)).status == 401
    assert (await gate.ask(LOOP, headers={"Authorization": "Bearer hush"})).mark == ("recovered", 2)
    assert (await gate.ask(LOOP)).status == 401
    assert (await gate.admin("/config")).json["engine"] == "vllm"


@pytest.mark.parametrize("status", [403, 307])
async def test_a_key_that_may_not_list_models_is_tried_once(start, status):
    probes = []

    async def engine(request):
        probes.extend([request] * (request.path == "/v1/models"))
        return web.json_response({"choices": []}, status=status if request.method == "GET" else 200)

    gate = await start(upstream=engine)
    for _ in range(2):
        await asyncio.gather(*(gate.ask({}) for _ in range(10)))

    assert len(probes) == 1


async def test_reasoning_that_the_gate_cannot_see_is_noted(start):
    gate = await start("mode: shadow")

    await gate.ask(LOOP, max_tokens=400, include_reasoning=False)

    assert (await gate.logged())["reason"] == "hidden_reasoning"
