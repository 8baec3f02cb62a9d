"""Adds the sidecar to the workloads in a stream of manifests. `docs/kubernetes.md` has the rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gate.errors import UserError
from gate.inject import documents, pod, shape
from gate.inject.documents import MAX_BYTES
from gate.inject.pod import Options

__all__ = ["MAX_BYTES", "Options", "inject"]

_TEMPLATE: list[tuple[str, ...]] = [("spec", "template")]
_POD_PATHS: dict[str, list[tuple[str, ...]]] = {
    "Pod": [()],
    "Deployment": _TEMPLATE,
    "StatefulSet": _TEMPLATE,
    "DaemonSet": _TEMPLATE,
    "ReplicaSet": _TEMPLATE,
    "Rollout": _TEMPLATE,
    "LeaderWorkerSet": [
        ("spec", "leaderWorkerTemplate", role) for role in ("leaderTemplate", "workerTemplate")
    ],
}
"""Where each kind keeps the pod that serves. The first path that exists counts."""

_SERVER_METADATA = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def inject(source: bytes, options: Options) -> tuple[str, list[str]]:
    """The manifests as YAML, with a gate beside each engine, and remarks for the operator."""
    stream = documents.read(source)
    objects = []
    for number, document in enumerate((each for each in stream if each.data is not None), 1):
        with _about(f"document {number}"):
            objects += [(document, each) for each in _objects(document.data)]
    if not objects:
        raise UserError("no manifest on standard input")

    uids = {str(_metadata(each).get("uid")) for _, each in objects}
    remarks: list[str] = []
    pods = []
    for document, workload in objects:
        if any(
            str(owner.get("uid", "")) in uids for owner in _metadata(workload).get("ownerReferences") or []
        ):
            continue
        if (template := _pod_of(workload)) is not None:
            if _inject_workload(workload, template, options, remarks):
                document.text = None
            pods.append(template)
        elif "'containers': [" in repr(workload):
            remarks.append(f"{_title(workload)}: left without a gate: inject does not change this kind")
    _check_outcome(pods, options, remarks)
    return documents.write(stream), remarks


def _inject_workload(
    workload: dict[str, Any], template: dict[str, Any], options: Options, remarks: list[str]
) -> bool:
    """True if the workload has changed."""
    title, before = _title(workload), repr(template)
    with _about(title):
        pod.inject(template, options, lambda warning: remarks.append(f"{title}: warning: {warning}"))
    if repr(template) == before:
        if not pod.gate_of(template):
            remarks.append(f"{title}: left without a gate")
        return False
    # What `kubectl get` adds would make a later apply fail as out of date.
    workload.pop("status", None)
    for key in _SERVER_METADATA:
        _metadata(workload).pop(key, None)
    (_metadata(workload).get("annotations") or {}).pop(_LAST_APPLIED, None)
    return True


def _check_outcome(pods: list[dict[str, Any]], options: Options, remarks: list[str]) -> None:
    names = dict.fromkeys(container["name"] for each in pods for container in each["spec"]["containers"])
    if not pods:
        remarks.append(f"warning: nothing to inject: the input has no {', '.join(_POD_PATHS)}")
    elif unknown := [name for name in options.containers if name not in names]:
        raise UserError(f"--container {unknown[0]}: no such container among {', '.join(names)}")
    elif not any(pod.gate_of(each) or pod.opted_out(each) for each in pods):
        raise UserError(f"found no vLLM or SGLang among {', '.join(names)}; name the engine with --container")


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    shape.check(value, shape.Object)
    if value["kind"].endswith("List") and isinstance(value.get("items"), list):
        for item in value["items"]:
            yield from _objects(item)
    else:
        yield value


def _pod_of(workload: dict[str, Any]) -> dict[str, Any] | None:
    for path in _POD_PATHS.get(workload["kind"], []):
        found: Any = workload
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        if isinstance(found, dict):
            return found
    return None


def _title(workload: dict[str, Any]) -> str:
    return f"{workload['kind']}/{_metadata(workload).get('name')}"


def _metadata(value: dict[str, Any]) -> dict[str, Any]:
    return value.get("metadata") or {}


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from None
