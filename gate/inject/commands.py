"""The commands that a container runs, from `command`, `args` or a shell script, and edits to them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tree_sitter_bash
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_BASH = Language(tree_sitter_bash.language())
_PARTS = Query(_BASH, "(command) @command (variable_assignment) @assignment")
_SHELL = re.compile(r"(.*/)?(ba|da|a|z|k)?sh")
_PROGRAM = re.compile(r".*/.*|vllm|sglang|python[\d.]*|env|nohup|numactl|taskset|uv")
"""Any other name may be a keyword or a function of the shell, which `exec` cannot run."""
_ONLY_MENTIONS = ("echo", "printf", "pgrep", "pkill")
_PREFIXES = ("time", "command", "builtin")
_PADDING = "\x01"
"""Kubernetes hands the shell `$` for `$$`. This takes the other one's place, so that positions stay."""
_VARIABLE = re.compile(
    r"\$(?:\((?P<k8s>\w+)\)|\{(?P<braced>\w+|@)(?::?-(?P<default>[^}]*))?\}|(?P<bare>\w+|@))"
)


@dataclass(frozen=True)
class Word:
    """Its text without quotes, and where it stands: items of the container's argv, or bytes of its script."""

    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Command:
    words: list[Word]
    is_last: bool = True
    """Nothing runs after it or beside it, so it can take the shell's place."""

    @property
    def may_launch(self) -> bool:
        """False where an engine's command among its words would not run, or not get a flag added to them."""
        texts = [word.text for word in self.words]
        name = next((text for text in texts if text not in _PREFIXES), None)
        return name not in (*_ONLY_MENTIONS, "eval") and _script_index(texts) is None


class CommandLine:
    """A container's `command` and `args`. Edits take effect on `save`."""

    def __init__(self, container: dict[str, Any]) -> None:
        self._container = container
        self._argv = [str(item) for key in ("command", "args") for item in container.get(key) or []]
        self._script_at = _script_index(self._argv)
        self._edits: list[tuple[int, int, list[str]]] = []
        self._variables = {
            entry["name"]: str(entry.get("value") or "")
            for entry in container.get("env") or []
            if not entry.get("valueFrom")
        }
        if self._script_at is None:
            self.commands = [Command([Word(item, at, at + 1) for at, item in enumerate(self._argv)])]
        else:
            self._variables["@"] = " ".join(self._argv[self._script_at + 2 :])
            self.commands = self._parse(self._argv[self._script_at])

    @property
    def is_script(self) -> bool:
        return self._script_at is not None

    def expand(self, word: Word) -> list[str]:
        """The arguments that a word stands for. A variable whose value is not in the manifest stays."""

        def value(match: re.Match[str]) -> str:
            name = match["k8s"] or match["braced"] or match["bare"]
            default = not self._may_be_set(name) and match["default"]
            return self._variables.get(name) or default or match[0]

        expanded = _VARIABLE.sub(value, word.text)
        return expanded.split() if self.is_script and expanded != word.text else [expanded]

    def replace(self, word: Word, text: str) -> None:
        self._edits.append((word.start, word.end, [text]))

    def append(self, command: Command, *texts: str) -> None:
        end = command.words[-1].end if command.words else 0
        self._edits.append((end, end, ["", *texts] if self.is_script else list(texts)))

    def pass_signals(self, command: Command) -> bool:
        """Have SIGTERM reach the command, and say whether it will. A shell as PID 1 ignores it."""
        handled = command.words and command.words[0].text == "exec"
        if not self.is_script or handled or any(other.words[0].text == "trap" for other in self.commands):
            return True
        first = command.words[0]
        if can_exec := command.is_last and bool(_PROGRAM.fullmatch(first.text)):
            self._edits.append((first.start, first.start, ["exec", ""]))
        return can_exec

    def save(self) -> None:
        edits = sorted(self._edits, reverse=True)
        if self._script_at is not None:
            script = self._argv[self._script_at].encode()
            for start, end, texts in edits:
                script = script[:start] + " ".join(texts).encode() + script[end:]
            edits = [(self._script_at, self._script_at + 1, [script.decode()])]
        in_command = len(self._container.get("command") or [])
        for start, end, texts in edits:
            key, offset = ("command", 0) if 0 < end <= in_command else ("args", in_command)
            items = self._container[key] = self._container.get(key) or []
            for at, text in enumerate(texts, start - offset):
                if start == end:
                    items.insert(at, scalar(text))
                else:
                    items[at] = scalar(text)

    def _may_be_set(self, variable: str) -> bool:
        declared = any(entry["name"] == variable for entry in self._container.get("env") or [])
        return declared or bool(self._container.get("envFrom"))

    def _parse(self, script: str) -> list[Command]:
        # The grammar wants a line after a last backslash.
        root = Parser(_BASH).parse(f"{script}\n".replace("$$", f"{_PADDING}$").encode()).root_node
        captures = QueryCursor(_PARTS).captures(root)
        parts = {name: sorted(nodes, key=lambda node: node.start_byte) for name, nodes in captures.items()}
        self._assign(parts.get("assignment", []))
        commands = [Command(list(_words(node)), _is_last(node)) for node in parts.get("command", [])]
        return [command for command in commands if command.words]

    def _assign(self, nodes: list[Node]) -> None:
        """A variable that may get either of two values has none that is known."""
        assignments = [_text(node).partition("=") for node in nodes]
        times = Counter(name for name, _, _ in assignments)
        for node, (name, _, value) in zip(nodes, assignments, strict=True):
            is_known = times[name] == 1 and (_always_runs(node) or not self._may_be_set(name))
            self._variables[name] = " ".join(self.expand(Word(value, 0, 0))) if is_known else f"${name}"


def scalar(text: str) -> Any:
    """Text in a YAML style that holds anything."""
    return LiteralScalarString(text) if "\n" in text else DoubleQuotedScalarString(text)


def _script_index(argv: list[str]) -> int | None:
    shell = next((at for at, item in enumerate(argv) if _SHELL.fullmatch(item)), len(argv))
    flag = next(
        (at for at in range(shell, len(argv)) if re.fullmatch(r"-[a-z]*c[a-z]*", argv[at])), len(argv)
    )
    return next((at for at in range(flag, len(argv)) if not argv[at].startswith("-")), None)


def _words(command: Node) -> Iterator[Word]:
    nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    if command.parent and command.parent.type == "redirected_statement":
        # The grammar takes arguments that follow `> file` for more files.
        for redirect in command.parent.children_by_field_name("redirect"):
            nodes += redirect.children_by_field_name("destination")[1:]
    for node in nodes:
        yield Word(_text(node), node.start_byte, node.end_byte)


def _text(node: Node) -> str:
    source = (node.text or b"").decode().replace(_PADDING, "")
    try:
        return " ".join(shlex.split(source))
    except ValueError:  # quotes that only bash knows, such as $'it\'s'
        return source


def _always_runs(node: Node) -> bool:
    while parent := node.parent:
        opens_list = parent.type == "list" and parent.start_byte == node.start_byte
        if parent.type not in ("program", "declaration_command") and not opens_list:
            return False
        node = parent
    return True


def _is_last(node: Node) -> bool:
    while parent := node.parent:
        later = [sibling for sibling in parent.children if sibling.start_byte >= node.end_byte]
        if parent.type not in ("program", "list", "redirected_statement") or any(
            sibling.type not in ("comment", ";") and not sibling.type.endswith("_redirect")
            for sibling in later
        ):
            return False
        node = parent
    return True
