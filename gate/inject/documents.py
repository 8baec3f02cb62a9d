"""Reads and writes a stream of manifests so that kubectl takes each value as it did before."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, ScalarString

from gate.errors import UserError

MAX_BYTES = 32 << 20
MAX_ALIASED_NODES = 50_000
"""In one document. A few lines of aliases can stand for billions."""

_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
_NEEDS_QUOTES = re.compile(r"y|n|yes|no|on|off|[-+.]*\d[\d_:a-fox.+-]*|.*[^ -~].*", re.IGNORECASE | re.DOTALL)
"""Text that YAML 1.1 would take for a boolean or a number, or whose characters may count as line breaks."""


@dataclass
class Document:
    """One manifest. Without `text`, it is written anew from `data`."""

    data: Any
    text: str | None = None


def read(source: bytes) -> list[Document]:
    """YAML documents, or JSON values one after another."""
    if len(source) > MAX_BYTES:
        raise UserError(f"the input is larger than {MAX_BYTES >> 20} MiB; inject it in parts")
    try:
        text = io.TextIOWrapper(io.BytesIO(source), json.detect_encoding(source)).read()
        try:
            return [Document(_plain(value, from_json=True)) for value in _json_values(text)]
        except json.JSONDecodeError:
            return list(_yaml_documents(text))
    except RecursionError:
        raise UserError("the input is nested too deeply") from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"the input is not YAML or JSON: {' '.join(str(error).split())}") from None


def write(documents: list[Document]) -> str:
    texts = [_dump(document.data) if document.text is None else document.text for document in documents]
    return "".join(
        text if index == 0 or _SEPARATOR.match(text) else f"---\n{text}" for index, text in enumerate(texts)
    )


def _json_values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, at):
        value, at = decoder.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def _yaml_documents(text: str) -> Iterator[Document]:
    """Split as kubectl does, so that a document that is left alone can be passed on as it came."""
    lines = 0
    for part in filter(None, _SEPARATOR.split(text)):
        try:
            data = _yaml().load(part)
        except MarkedYAMLError as error:
            line = lines + error.problem_mark.line + 1
            raise UserError(f"the input is not YAML or JSON: line {line}: {error.problem}") from None
        yield Document(data, part if part.endswith("\n") else f"{part}\n")
        lines += part.count("\n")


def _dump(data: Any) -> str:
    """With its comments and styles, unless they change a value: a re-indented block can swallow a comment."""
    with suppress(YAMLError):
        text = _emit(data)
        if not text.startswith("{") and _yaml().load(text) == data:  # after a brace, kubectl expects JSON
            return text
    return _emit(_plain(data, from_json=False))


def _emit(data: Any) -> str:
    stream = io.StringIO()
    _yaml().dump(data, stream)
    return stream.getvalue()


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Composer = _Composer
    yaml.preserve_quotes, yaml.width = True, MAX_BYTES
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


class _Composer(Composer):
    """Gives each alias its own copy, so that a change to one probe or label set reaches no other."""

    aliased = 0

    def return_alias(self, a: Any) -> Any:
        self.aliased += 1
        if self.aliased > MAX_ALIASED_NODES:
            raise ComposerError(
                None, None, f"aliases stand for over {MAX_ALIASED_NODES} values", a.start_mark
            )
        node = copy(a)
        node.anchor = node.comment = None
        if isinstance(node, MappingNode):
            node.value = [tuple(map(self.return_alias, pair)) for pair in node.value]
        elif isinstance(node, SequenceNode):
            node.value = list(map(self.return_alias, node.value))
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        """Helm charts often repeat a key, and kubectl takes the last."""
        node = super().compose_mapping_node(anchor)
        pairs = {key.value if isinstance(key, ScalarNode) else key: (key, item) for key, item in node.value}
        node.value = list(pairs.values())
        return node


def _plain(value: Any, *, from_json: bool) -> Any:
    """With no comments or blocks. kubectl speaks YAML 1.1, where JSON's "yes" or "1_0" needs its quotes."""
    if isinstance(value, dict):
        return {_plain(k, from_json=from_json): _plain(v, from_json=from_json) for k, v in value.items()}
    if isinstance(value, list):
        return [_plain(item, from_json=from_json) for item in value]
    ambiguous = from_json and isinstance(value, str) and _NEEDS_QUOTES.fullmatch(value)
    return DoubleQuotedScalarString(value) if ambiguous or isinstance(value, ScalarString) else value
