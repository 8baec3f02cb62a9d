"""The gate as a process: signals, a stalled log reader, a collector, and a memory cap."""

import asyncio
import json
import os
import resource
import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gate.demo.engine import Engine
from tests.process import free_port, gate_process, until
from tests.rig import CHAT, HEALTHY, REASONING_LOOP, attempts, post, request


async def test_sigterm_lets_a_thousand_streams_finish(listen, session, mode):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    started, go_on = [], asyncio.Event()

    async def engine(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices":[{"delta":{"content":"Hello"}}]}\n\n')
        started.append(1)
        await go_on.wait()
        await response.write(b'data: {"choices":[{"delta":{"content":"."},"finish_reason":"stop"}]}\n\n')
        return response

    async with gate_process(await listen(engine), mode, "--engine", "vllm") as gate:
        answers = asyncio.gather(
            *(post(session, gate.url + CHAT, request({}, stream=n > 50)) for n in range(51, 1051))
        )
        await until(lambda: len(started) == 1000)
        gate.process.terminate()
        await until(lambda: b"stopping" in gate.log.read_bytes())
        go_on.set()

        assert {(answer.text(), answer.is_complete) for answer in await answers} == {("Hello.", True)}
        assert await gate.process.wait() == 0
        assert len(gate.generations()) == 1000


@pytest.mark.parametrize("collector", ["down", "stalled"])
async def test_a_bad_collector_and_a_stalled_log_reader_hold_up_no_request(listen, session, mode, collector):
    async def stall(request):
        await asyncio.Event().wait()

    endpoint = await listen(stall) if collector == "stalled" else f"http://127.0.0.1:{free_port()}"
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    never_read, log = os.pipe()

    async with gate_process(await listen(Engine().app), mode, env=env, stdout=log) as gate:
        for _ in range(300):  # their lines fill the pipe twice over
            assert (await post(session, gate.url + CHAT, request({"text": "Hi"}))).status == 200
        gate.process.terminate()
        assert await gate.process.wait() == 0
    os.close(never_read)
    os.close(log)


async def test_spans_reach_the_collector_under_the_standard_variables(listen, session):
    batches = []

    async def collect(request):
        batches.extend(ExportTraceServiceRequest.FromString(await request.read()).resource_spans)
        return web.Response()

    engine = Engine()
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": await listen(collect), "OTEL_SERVICE_NAME": "mine"}
    async with gate_process(await listen(engine.app), "mode: enforce", env=env) as gate:
        await post(session, gate.url + CHAT, request(attempts(REASONING_LOOP, HEALTHY)))

    spans = {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}
    resource_values = {a.key: a.value.string_value for a in batches[0].resource.attributes}
    assert set(spans) == {"chat scripted", "attempt 1", "loop in reasoning", "attempt 2: restart"}
    assert resource_values["service.name"] == "mine"
    for name, received in zip(("attempt 1", "attempt 2: restart"), engine.requests, strict=True):
        assert spans[name].parent_span_id == spans["chat scripted"].span_id
        assert spans[name].span_id.hex() in received.headers["traceparent"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
async def test_many_large_requests_at_once_fit_under_a_memory_cap(listen, session, mode):
    body, count, arrived = json.dumps(request({}, image="A" * 30_000_000)).encode(), 24, []

    async def engine(request):
        size = 0
        async for data in request.content.iter_any():
            size += len(data)
        arrived.append(size)
        await until(lambda: len(arrived) == count, 120)
        return web.json_response({"choices": []})

    async def pieces():
        for start in range(0, len(body), 1 << 20):
            yield body[start : start + (1 << 20)]

    async with gate_process(await listen(engine), mode, "--engine", "vllm") as gate:
        resource.prlimit(gate.process.pid, resource.RLIMIT_DATA, (512 << 20, 512 << 20))
        lengths = [{"Content-Length": str(len(body))} if n % 2 else {} for n in range(count)]
        answers = await asyncio.gather(
            *(post(session, gate.url + CHAT, pieces(), length) for length in lengths)
        )

        assert {answer.status for answer in answers} == {200}
        assert min(arrived) >= len(body) - 100
        await until(lambda: len(gate.generations()) == count)
        assert 'loop_gate_downgraded_total{reason="too_large"}' in await gate.admin("/metrics")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--upstream", "127.0.0.1:8001"], "--upstream must be a URL"),
        (["--upstream", "http://user:pw@127.0.0.1:1"], "no credentials"),
        (
            ["--upstream", "http://127.0.0.1:1", "--config", "absent.yaml"],
            "cannot read the config absent.yaml",
        ),
        (["--upstream", "http://127.0.0.1:1", "--admin-port", "0", "--port", "99999"], "--port"),
    ],
)
def test_bad_flags_stop_the_start_with_a_message(flags, message):
    done = subprocess.run(
        [sys.executable, "-m", "gate", "serve", *flags], capture_output=True, text=True, timeout=30
    )

    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
