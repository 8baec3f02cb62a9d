"""Adds the gate to one pod, or pod template."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Any

from gate.errors import UserError
from gate.inject import hooks, shape, sidecar
from gate.inject.engine import ANY_IPV4, ANY_IPV6, LOOPBACK, LOOPBACK_IPV6, Engine

OPT_OUT = "loop-gate/inject"
"""The annotation that, set to `disabled`, keeps a pod as it is."""

_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("m", "", *"kMGT"), -1)},
    **{unit: Decimal(1024) ** power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti"), 1)},
}
_QUANTITY = re.compile(rf"(\d*\.?\d+(?:e\d\d?)?)({'|'.join(_UNITS)})")

_DEFAULT_GRACE_SECONDS = 30
_FIRST_UNPRIVILEGED_PORT = 1024


@dataclass(frozen=True)
class Options:
    """The flags of `loop-gate inject`."""

    containers: Sequence[str] = ()
    port: int | None = None
    engine_port: int | None = None
    admin_port: int | None = None
    image: str | None = None
    otlp_endpoint: str | None = None
    grace_seconds: int = sidecar.GRACE_SECONDS
    expose: bool = False


def gate_of(pod: dict[str, Any]) -> dict[str, Any] | None:
    containers = [*(pod["spec"].get("initContainers") or []), *pod["spec"]["containers"]]
    return next((container for container in containers if container["name"] == sidecar.NAME), None)


def opted_out(pod: dict[str, Any]) -> bool:
    return ((pod.get("metadata") or {}).get("annotations") or {}).get(OPT_OUT) == "disabled"


def inject(pod: dict[str, Any], options: Options, warn: Callable[[str], None]) -> None:
    """Add the gate if the pod runs an engine. A gate that is there takes only a new image or endpoint."""
    shape.check(pod, shape.Pod)
    if opted_out(pod):
        return
    if not gate_of(pod) and (engine := _find_engine(pod["spec"]["containers"], options)):
        _add_gate(pod["spec"], engine, options, warn)
        _child(_child(pod, "metadata", {}), "labels", {})[sidecar.LABEL] = "true"
    if gate := gate_of(pod):
        gate["image"] = options.image or gate.get("image")
        if options.otlp_endpoint:
            _put(_child(gate, "env", []), name="OTEL_EXPORTER_OTLP_ENDPOINT", value=options.otlp_endpoint)


def _find_engine(containers: list[dict[str, Any]], options: Options) -> Engine | None:
    named = [Engine(each, named=True) for each in containers if each["name"] in options.containers]
    others = [] if named else [Engine(each, named=False) for each in containers]
    engines = named or [engine for engine in others if engine.launches]
    if len(engines) > 1:
        names = " and ".join(engine.name for engine in engines)
        raise UserError(f"containers {names} could each be the engine; name one with --container")
    if not engines and (suspect := next((engine for engine in others if engine.is_suspect), None)):
        raise UserError(
            f"cannot tell whether container {suspect.name} serves a model; name it with --container, "
            f"or annotate the pod with {OPT_OUT}: disabled"
        )
    return engines[0] if engines and not engines[0].is_worker else None


def _add_gate(spec: dict[str, Any], engine: Engine, options: Options, warn: Callable[[str], None]) -> None:
    if not engine.launches and not (options.port and options.engine_port):
        raise UserError(
            f"cannot tell how container {engine.name} sets its port; move the engine to a new port "
            "yourself, then name the old one with --port and the new one with --engine-port"
        )
    port = engine.port(options.port)
    mentioned = {port, *map(int, re.findall(r"\b[0-9]{4}\b", repr(spec)))}
    engine_port = options.engine_port or _free(sidecar.ENGINE_PORT, mentioned | {options.admin_port})
    admin_port = options.admin_port or _free(sidecar.ADMIN_PORT, mentioned | {engine_port})
    if len({port, engine_port, admin_port}) < 3:
        raise UserError(f"--engine-port and --admin-port must differ from each other and from {port}")
    _check_exposure(spec, engine, options, warn)
    if port < _FIRST_UNPRIVILEGED_PORT:
        _allow_low_port(spec, port)

    ipv6 = engine.host in (ANY_IPV6, LOOPBACK_IPV6)  # `move` puts any other address on IPv4
    gate = sidecar.container(
        host="" if engine.host == ANY_IPV6 else ANY_IPV4,  # empty is both; to asyncio, :: is IPv6 alone
        port=port,
        upstream=f"http://{'[::1]' if ipv6 else '127.0.0.1'}:{engine_port}",
        admin_port=admin_port,
        engine=engine.kind,
        guaranteed=all(map(_is_guaranteed, [*spec["containers"], *(spec.get("initContainers") or [])])),
    )
    if engine.launches and not engine.move(port, engine_port):
        warn("its shell may not pass SIGTERM on, and hold the pod for the whole grace period; use exec")
    if not hooks.drain_before_stop(engine.container, admin_port):
        warn(f"its own preStop hook is kept; unless that calls :{admin_port}/drain, rollouts abort requests")
    grace = spec.get("terminationGracePeriodSeconds") or _DEFAULT_GRACE_SECONDS
    hooks.move_probes(engine.container, old=port, new=engine_port, admin=admin_port, grace=grace)
    spec["terminationGracePeriodSeconds"] = max(grace, options.grace_seconds)
    _child(spec, "initContainers", []).append(gate)
    for volume in sidecar.volumes():
        _put(_child(spec, "volumes", []), **volume)


def _check_exposure(
    spec: dict[str, Any], engine: Engine, options: Options, warn: Callable[[str], None]
) -> None:
    """An engine on loopback beside another container may rely on that one to check credentials."""
    if engine.host in LOOPBACK and not options.expose:
        exposure = (
            f"container {engine.name} listens on loopback only, and the gate listens on the pod's address"
        )
        if len(spec["containers"]) + sum("restartPolicy" in c for c in spec.get("initContainers") or []) > 1:
            raise UserError(f"{exposure}, which would bypass any proxy in the pod; allow it with --expose")
        warn(exposure)


def _allow_low_port(spec: dict[str, Any], port: int) -> None:
    if spec.get("hostNetwork"):
        raise UserError(f"the gate is not root and cannot take the host's port {port}; use one from 1024 up")
    sysctls = _child(_child(spec, "securityContext", {}), "sysctls", [])
    _put(sysctls, name="net.ipv4.ip_unprivileged_port_start", value="0")


def _is_guaranteed(container: dict[str, Any]) -> bool:
    resources = container.get("resources") or {}
    limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
    return all(
        key in limits and _quantity(requests.get(key, limits[key])) == _quantity(limits[key])
        for key in ("cpu", "memory")
    )


def _quantity(value: object) -> Decimal | str:
    """`8000m` is `8`. What is no quantity stays text, for the API server to refuse."""
    found = _QUANTITY.fullmatch(str(value))
    return Decimal(found[1]) * _UNITS[found[2]] if found else str(value)


def _free(first: int, taken: set[Any]) -> int:
    return next(port for port in count(first) if port not in taken)


def _child(parent: dict[str, Any], key: str, empty: Any) -> Any:
    """Like `setdefault`, but also for a key with no value, which Helm charts often leave."""
    parent[key] = parent.get(key) or empty
    return parent[key]


def _put(entries: list[dict[str, Any]], **entry: Any) -> None:
    at = next((at for at, other in enumerate(entries) if other["name"] == entry["name"]), None)
    if at is None:
        entries.append(entry)
    else:
        entries[at] = entry
