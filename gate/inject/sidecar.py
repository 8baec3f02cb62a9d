"""The gate's container and volumes. `deploy/k8s/base` holds the same, with comments."""

from importlib.metadata import version
from typing import Any

NAME = "loop-gate"
LABEL = "loop-gate/sidecar"
"""On every pod with a gate. The flip and the PodMonitor select by it."""

IMAGE = f"loop-gate:{version('loop-gate')}"
ENGINE_PORT = 8001
ADMIN_PORT = 9901
GRACE_SECONDS = 1800
"""The default retry budget, and 20 minutes for the longest generation."""


def container(
    *, host: str, port: int, upstream: str, admin_port: int, engine: str | None, guaranteed: bool
) -> dict[str, Any]:
    """`guaranteed` asks for all that the limits allow, which keeps the pod in that QoS class."""
    limits = {"cpu": "1", "memory": "512Mi"}
    return {
        "name": NAME,
        "image": IMAGE,
        "restartPolicy": "Always",
        "command": ["loop-gate", "serve"],
        "args": [
            *("--upstream", upstream),
            *("--host", host),
            *("--port", str(port)),
            *("--admin-port", str(admin_port)),
            *("--config", "/etc/loop-gate/config.yaml"),
            *(("--engine", engine) if engine else ()),
            "--fail-open",
        ],
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {
                "name": "OTEL_RESOURCE_ATTRIBUTES",
                "value": "k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(POD_NAMESPACE)",
            },
        ],
        "ports": [{"name": "gate-admin", "containerPort": admin_port}],
        "startupProbe": _probe(admin_port, period=1, failures=60),
        "livenessProbe": _probe(admin_port, period=10, failures=6),
        "resources": {
            "requests": dict(limits) if guaranteed else {"cpu": "250m", "memory": "128Mi"},
            "limits": limits,
        },
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "loop-gate-config", "mountPath": "/etc/loop-gate", "readOnly": True},
            {"name": "loop-gate-samples", "mountPath": "/var/lib/loop-gate"},
        ],
    }


def volumes() -> list[dict[str, Any]]:
    return [
        {"name": "loop-gate-config", "configMap": {"name": NAME, "optional": True}},
        {"name": "loop-gate-samples", "emptyDir": {}},
    ]


def _probe(admin_port: int, *, period: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": "/healthz", "port": admin_port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
        "terminationGracePeriodSeconds": 10,
    }
