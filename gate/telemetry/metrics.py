"""The Prometheus metrics. Every label has a bounded set of values."""

from functools import cache
from typing import get_args

from prometheus_client import Counter, Gauge, disable_created_metrics

from gate.telemetry.record import Outcome, Record

MAX_MODELS = 32
"""Further names, and names that the engine has never served, are labelled `other`."""

disable_created_metrics()  # type: ignore[no-untyped-call]


def _counter(name: str, documentation: str, *labels: str) -> Counter:
    return Counter(f"loop_gate_{name}", documentation, labels)


def _gauge(name: str, documentation: str, *labels: str) -> Gauge:
    return Gauge(f"loop_gate_{name}", documentation, labels)


REQUESTS = _counter("requests", "Generation requests.", "model", "mode", "outcome")
LOOPS = _counter("loops", "Attempts that looped.", "model", "mode", "rule", "channel")
TOTALS = {
    name: _counter(name, documentation, "model", "mode")
    for name, documentation in {
        "attempts": "Requests sent to the engine, retries included.",
        "generated_tokens": "Tokens that the engine generated, in all attempts.",
        "discarded_tokens": "Generated tokens that no client received.",
        "tokens_after_alarm": "Tokens that looping attempts generated after they were caught.",
        "seconds_after_alarm": "Seconds that looping attempts ran after they were caught.",
        "tokens_saved": "Estimated tokens that cut loops did not go on to generate, less the retries.",
        "seconds_saved": "Estimated slot seconds that cut loops did not go on to hold, less the retries.",
        "slot_seconds": "Seconds for which generation requests ran.",
    }.items()
}
DOWNGRADED = _counter("downgraded", "Requests that got less than the configured mode.", "reason")
FAULTS = _counter("faults", "Errors in the gate that it survived.", "part")
UPSTREAM_ERRORS = _counter("upstream_errors", "Failed or broken connections to the engine.")
LOG_LINES_DROPPED = _counter("log_lines_dropped", "Log lines lost to a stalled reader.")
SAMPLES_DROPPED = _counter("samples_dropped", "Samples that could not be saved.")
CONFIG_RELOADS = _counter("config_reloads", "Changes of the config file.", "result")
CONFIG_OK = _gauge("config_ok", "1 if the config file is the one in force, 0 if it was rejected.")
CONFIG_INFO = _gauge("config_info", "The config in force.", "mode", "digest")
IN_FLIGHT = _gauge("in_flight", "Generation requests that are running.")
RETRIES_IN_FLIGHT = _gauge("retries_in_flight", "Requests that are on a retry.")
KEPT_BYTES = _gauge("kept_bytes", "Bytes of requests and replies held in memory.")

# Prometheus sees no increase in a series that is born at 1.
for _part in ("request", "reply", "detector", "telemetry"):
    FAULTS.labels(_part)

_models: set[str] = set()


@cache
def _series(model: str, mode: str) -> tuple[dict[str, Counter], dict[str, Counter]]:
    outcomes = {outcome: REQUESTS.labels(model, mode, outcome) for outcome in get_args(Outcome)}
    return outcomes, {name: counter.labels(model, mode) for name, counter in TOTALS.items()}


def generation(record: Record) -> None:
    if record.status == 200 and record.model and len(_models) < MAX_MODELS:
        _models.add(record.model)
    model = record.model if record.model in _models else "other"
    outcomes, totals = _series(model, record.mode)
    outcomes[record.outcome].inc()
    totals["attempts"].inc(len(record.attempts))
    totals["generated_tokens"].inc(record.generated_tokens)
    totals["slot_seconds"].inc(record.seconds)
    if record.reason:
        DOWNGRADED.labels(record.reason).inc()
    if loops := record.loops:
        for loop in loops:
            LOOPS.labels(model, record.mode, loop.rule, loop.channel).inc()
        totals["discarded_tokens"].inc(record.discarded_tokens)
        totals["tokens_after_alarm"].inc(record.tokens_after_alarm)
        totals["seconds_after_alarm"].inc(record.seconds_after_alarm)
        totals["tokens_saved"].inc(record.tokens_saved)
        totals["seconds_saved"].inc(record.seconds_saved)
