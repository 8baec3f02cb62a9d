"""The parts of a pod that inject reads, so that a malformed one is refused by the path of its fault."""

import json
from typing import Any, Required, TypedDict

import msgspec

from gate.errors import UserError


class _Address(TypedDict):
    port: int | str


class _Exec(TypedDict):
    command: list[Any]


class _Sleep(TypedDict):
    seconds: int


class _Action(TypedDict, total=False):
    httpGet: _Address | None
    tcpSocket: _Address | None
    exec: _Exec | None
    sleep: _Sleep | None


class _Lifecycle(TypedDict, total=False):
    preStop: _Action | None


class _Named(TypedDict):
    name: str


class _Port(TypedDict):
    containerPort: int


class _Container(_Named, total=False):
    image: str | None
    command: list[Any] | None
    args: list[Any] | None
    env: list[_Named] | None
    ports: list[_Port] | None
    resources: dict[str, dict[str, Any] | list[Any] | None] | None
    lifecycle: _Lifecycle | None
    livenessProbe: _Action | None
    readinessProbe: _Action | None
    startupProbe: _Action | None


class _Security(TypedDict, total=False):
    sysctls: list[_Named] | None


class _Spec(TypedDict, total=False):
    containers: Required[list[_Container]]
    initContainers: list[_Container] | None
    volumes: list[_Named] | None
    securityContext: _Security | None
    terminationGracePeriodSeconds: int | None


class _Metadata(TypedDict, total=False):
    labels: dict[Any, Any] | None
    annotations: dict[Any, Any] | None
    ownerReferences: list[dict[str, Any]] | None


class Pod(TypedDict, total=False):
    metadata: _Metadata | None
    spec: Required[_Spec]


class Object(TypedDict, total=False):
    kind: Required[str]
    metadata: _Metadata | None


def check(value: object, shape: type) -> None:
    plain = json.loads(json.dumps(value, default=str, skipkeys=True))  # msgspec refuses ruamel's quoted keys
    try:
        msgspec.convert(plain, shape)
    except msgspec.ValidationError as error:
        raise UserError(f"not a valid manifest: {error}") from None
