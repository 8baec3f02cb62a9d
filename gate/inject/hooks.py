"""Keeps the meaning of the engine's probes and `preStop` hook once the gate has its port."""

import re
import shlex
from typing import Any

from gate.inject.commands import scalar


def move_probes(container: dict[str, Any], *, old: int, new: int, admin: int, grace: int) -> None:
    """A fault in the gate must not restart the engine, so only readiness goes through the gate."""
    names = [port.get("name") for port in container.get("ports") or [] if port["containerPort"] == old]
    aliases = [old, str(old), *filter(None, names)]
    for probe in filter(None, (container.get("livenessProbe"), container.get("startupProbe"))):
        for action in filter(None, (probe.get("httpGet"), probe.get("tcpSocket"))):
            if action["port"] in aliases:
                action["port"] = new
        command = (probe.get("exec") or {}).get("command") or []
        for at, item in enumerate(command):
            if (moved := re.sub(rf"(?<![\w.-]){old}(?![\w.-])", str(new), str(item))) != item:
                command[at] = scalar(moved)
        # Otherwise the restart of a hung engine waits for its requests to drain.
        if grace and not probe.get("terminationGracePeriodSeconds"):
            probe["terminationGracePeriodSeconds"] = grace
    readiness = container.get("readinessProbe") or {}
    if (readiness.get("tcpSocket") or {}).get("port") in aliases:  # the gate's port is always open
        readiness["httpGet"] = {"path": "/readyz", "port": admin}
        del readiness["tcpSocket"]


def drain_before_stop(container: dict[str, Any], admin: int) -> bool:
    """A container has one hook, so one that it has already runs first. False if that cannot be done."""
    lifecycle = container["lifecycle"] = container.get("lifecycle") or {}
    hook = lifecycle.get("preStop") or {}
    if hook.get("httpGet"):
        return False
    if hook.get("exec"):
        first = shlex.join(map(str, hook["exec"]["command"]))
    elif hook.get("sleep"):
        first = f"sleep {hook['sleep']['seconds']}"
    else:
        lifecycle["preStop"] = {"httpGet": {"path": "/drain", "port": admin}}
        return True
    # An engine's image has Python, and often no curl. Unlike urllib, http.client ignores HTTP_PROXY.
    drain = (
        f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {admin}); "
        "c.request('GET', '/drain'); c.getresponse().read()"
    )
    lifecycle["preStop"] = {"exec": {"command": ["sh", "-c", scalar(f'{first}\npython3 -c "{drain}"\n')]}}
    return True
