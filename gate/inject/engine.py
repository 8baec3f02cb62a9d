"""Finds the engine among a pod's containers, and moves it to another port."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gate.errors import UserError
from gate.inject.commands import Command, CommandLine

_LAUNCHERS = {
    "vllm": re.compile(
        r"(^|[ /])vllm(-rs|\.entrypoints\.cli\.main)? serve( |$)|\bvllm[./][\w./]*api_server\b"
    ),
    "sglang": re.compile(r"(^|[ /])sglang serve( |$)|\bsglang[./]launch_server\b"),
}
_OWN_FLAGS = {
    "sglang": {"--model-path", "--mem-fraction-static"},
    "vllm": {"--max-model-len", "--gpu-memory-utilization", "--tensor-parallel-size", "--served-model-name"},
}
_DEFAULTS = {"vllm": ("0.0.0.0", 8000), "sglang": ("127.0.0.1", 30000)}
_NOT_AN_ENGINE = re.compile(r"router|gateway|proxy|operator|controller|exporter|bench|sidecar|client")
_ACCELERATOR = re.compile(r"gpu|/mig-|tpu|gaudi|neuron", re.IGNORECASE)
_NOT_PLAIN_HTTP = ("--ssl-certfile", "--ssl-keyfile", "--grpc", "--grpc-mode", "--uds")
_FLAGS_VARIABLE = re.compile(r"\$[({]?\w*(ARG|OPT|FLAG|PARAM|\[@\])", re.IGNORECASE)

ANY_IPV4, ANY_IPV6, LOOPBACK_IPV6 = "0.0.0.0", "::", "::1"
LOOPBACK = ("127.0.0.1", "localhost", LOOPBACK_IPV6)


@dataclass(frozen=True)
class _Launch:
    """A command that starts a server, and the last value of each of its flags."""

    command: Command
    kind: str | None
    flags: dict[str, str]
    has_unseen_flags: bool
    """It takes more from a file, or from a variable whose value is not in the manifest."""


class Engine:
    """A container, seen as a model server. `launches` is empty if nothing shows that it is one."""

    def __init__(self, container: dict[str, Any], *, named: bool) -> None:
        self.container, self.name = container, container["name"]
        self._line = CommandLine(container)
        self._image = (container.get("image") or "").rpartition("/")[2].partition(":")[0]
        found = [self._launch(command, named) for command in self._line.commands if command.may_launch]
        known = [launch for launch in found if launch.kind]
        self.is_worker = bool(known) and all("--headless" in launch.flags for launch in known)
        if named and not known:
            known = [launch for launch in found if "--port" in launch.flags]
        self.launches = [launch for launch in known if "--headless" not in launch.flags]

    @property
    def kind(self) -> str | None:
        """The value for the gate's `--engine`, where the manifest shows it."""
        return next((launch.kind for launch in self.launches if launch.kind), self._kind_by_name)

    @property
    def is_suspect(self) -> bool:
        """It has an engine's name and a GPU, but starts in a way that shows no engine."""
        limits = (self.container.get("resources") or {}).get("limits") or {}
        return bool(self._kind_by_name) and not self.is_worker and any(map(_ACCELERATOR.search, limits))

    @property
    def host(self) -> str:
        default = _DEFAULTS.get(self.kind or "", (ANY_IPV4,))[0]
        return (self.launches[0].flags.get("--host", default) if self.launches else ANY_IPV4) or ANY_IPV4

    def port(self, given: int | None) -> int:
        """Where the engine listens now. `given` settles it where the manifest does not."""
        ports = {self._port(launch) for launch in self.launches}
        if len(ports) == 1 and (port := next(iter(ports))):
            return port
        if given is None:
            raise UserError(f"cannot tell which port container {self.name} listens on; name it with --port")
        return given

    def move(self, old: int, new: int) -> bool:
        """Have the engine listen on `new`, where the gate reaches it. False if SIGTERM will not reach it."""
        launches = [launch for launch in self.launches if self._port(launch) in (old, None)]
        if not launches:
            raise UserError(f"container {self.name} starts no engine on port {old}; correct --port")
        for launch in launches:
            if flag := next((flag for flag in _NOT_PLAIN_HTTP if flag in launch.flags), None):
                raise UserError(f"container {self.name} has {flag}, and the gate serves only plain HTTP")
            self._set(launch.command, "--port", str(new))
            if self.host not in (ANY_IPV4, ANY_IPV6, *LOOPBACK):  # the pod's own address
                self._set(launch.command, "--host", ANY_IPV4)
        signalled = [self._line.pass_signals(launch.command) for launch in launches]
        self._line.save()
        return all(signalled)

    @property
    def _kind_by_name(self) -> str | None:
        if _NOT_AN_ENGINE.search(f"{self._image} {self.name}"):
            return None
        return next((kind for name in (self._image, self.name) for kind in _DEFAULTS if kind in name), None)

    def _launch(self, command: Command, named: bool) -> _Launch:
        arguments = [argument for word in command.words for argument in self._line.expand(word)]
        flags = {}
        for argument, following in pairwise([*arguments, ""]):
            if argument.startswith("--"):
                flag, equals, value = argument.partition("=")
                flags[flag.replace("_", "-")] = value if equals else following
        line = " ".join(argument for argument in arguments if " " not in argument)
        kind = next((kind for kind, launcher in _LAUNCHERS.items() if launcher.search(line)), None)
        if not (kind or self._line.is_script or self.container.get("command")):
            kind = self._kind_of_entry_point(flags, named)
        return _Launch(command, kind, flags, "--config" in flags or bool(_FLAGS_VARIABLE.search(line)))

    def _kind_of_entry_point(self, flags: dict[str, str], named: bool) -> str | None:
        """With no `command`, the arguments go to the image's own. vLLM's images start the server."""
        if "vllm" in self._image and self._kind_by_name:
            return "vllm"
        if _NOT_AN_ENGINE.search(self._image) and not named:
            return None
        by_flags = next((kind for kind, own in _OWN_FLAGS.items() if own & flags.keys()), None)
        if "--model" in flags:
            return self._kind_by_name or by_flags or ("vllm" if named else None)
        return by_flags

    def _port(self, launch: _Launch) -> int | None:
        if (port := launch.flags.get("--port")) is not None:
            return int(port) if re.fullmatch(r"[0-9]{1,5}", port) else None
        declared = [port["containerPort"] for port in self.container.get("ports") or []]
        default = _DEFAULTS[launch.kind or "vllm"][1]
        if default in declared:
            return default
        if launch.has_unseen_flags:  # they may set the port, and a flag after them overrides it
            return declared[0] if len(declared) == 1 else None
        return None if declared else default

    def _set(self, command: Command, flag: str, value: str) -> None:
        """Change the flag where it is spelt out. If a variable may set it, add it: the last one counts."""
        settled = False
        for at, word in enumerate(command.words):
            if at and command.words[at - 1].text == flag:
                self._line.replace(word, value)
                settled = True
            elif word.text.startswith(f"{flag}="):
                self._line.replace(word, f"{flag}={value}")
                settled = True
            elif any(argument.partition("=")[0] == flag for argument in self._line.expand(word)):
                settled = False
        if not settled:
            self._line.append(command, flag, value)
