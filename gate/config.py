"""The operator's settings, as a validated, immutable snapshot. `docs/configuration.md` explains each."""

import hashlib
import reprlib
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import orjson
from msgspec import Meta, Struct
from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.constructor import SafeConstructor

from gate.detector import Thresholds
from gate.errors import UserError

Mode = Literal["off", "shadow", "enforce"]
MODES: tuple[Mode, ...] = get_args(Mode)
"""From the least to the most that the gate may do to a request."""

MAX_FILE_BYTES = 1 << 20
"""As much as a ConfigMap can hold."""


class ConfigError(UserError):
    """A config that cannot be used. The message names the key."""


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Rung(_Section, frozen=True):
    """The sampling of one retry. A client's higher value stays, or, of `top_p`, its lower one."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    presence_penalty: Annotated[float, Meta(ge=0, le=2)] | None = None
    frequency_penalty: Annotated[float, Meta(ge=0, le=2)] | None = None
    repetition_penalty: Annotated[float, Meta(ge=1, le=2)] | None = None


class Retry(_Section, frozen=True):
    """How hard enforce mode tries. Retries past the end of the ladder stay on its last rung."""

    attempts: Annotated[int, Meta(ge=1, le=10)] = 3
    budget_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 600
    max_concurrent: Annotated[int, Meta(ge=0)] = 32
    ladder: Annotated[tuple[Rung, ...], Meta(min_length=1)] = (
        Rung(temperature=0.7, top_p=0.8, presence_penalty=1.5),
        Rung(temperature=0.7, presence_penalty=1.5),
    )


class Samples(_Section, frozen=True):
    """Where flagged outputs are saved. Without a folder, none are."""

    folder: str | None = None
    max_megabytes: Annotated[float, Meta(gt=0, le=1_000_000)] = 100
    max_days: Annotated[float, Meta(gt=0, le=3_650)] = 7


class Policy(_Section, frozen=True):
    """Everything that applies to the requests for one model."""

    mode: Mode = "shadow"
    enforce_percent: Annotated[float, Meta(ge=0, le=100)] = 100
    allow_opt_out: bool = True
    hold_seconds: Annotated[float, Meta(ge=0, le=600)] = 20
    detect: Thresholds = msgspec.field(default_factory=Thresholds)
    retry: Retry = Retry()
    samples: Samples = Samples()


@dataclass(frozen=True)
class Config:
    """The default policy, and those for the names and globs under `models`."""

    default: Policy = field(default_factory=Policy)
    models: dict[str, Policy] = field(default_factory=dict)

    def named(self, model: str) -> Policy | None:
        """The policy under the model's own name, else under the first glob that matches it."""
        if model in self.models:
            return self.models[model]
        model = model.lower()
        return next((p for glob, p in self.models.items() if fnmatchcase(model, glob.lower())), None)

    def as_dict(self) -> dict[str, Any]:
        """Every setting in force, in the shape of the file."""
        return {**msgspec.to_builtins(self.default), "models": msgspec.to_builtins(self.models)}

    @cached_property
    def digest(self) -> str:
        """A short name for these settings, whatever the comments and layout of their file."""
        return hashlib.sha256(orjson.dumps(self.as_dict())).hexdigest()[:12]


def load(path: Path) -> Config:
    """Read and validate a config file."""
    return parse(read(path))


def read(path: Path) -> bytes:
    """The bytes of a config file; one more than `parse` accepts, if it is larger."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None


def parse(source: bytes) -> Config:
    """Validate the contents of a config file."""
    if len(source) > MAX_FILE_BYTES:
        raise ConfigError("bad config: the file is larger than 1 MiB")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _KeysAsWritten
    try:
        document = yaml.load(source)
    except Exception as error:  # odd tags raise all sorts
        raise ConfigError(f"bad config: not valid YAML: {' '.join(str(error).split())}") from None
    if isinstance(document, dict) and document.get("kind") == "ConfigMap":
        raise ConfigError("bad config: this is a ConfigMap; give only the text under its key config.yaml")
    base = _tidy(document, Policy(), "", also=("models",))
    overrides = _mapping(base.pop("models", None), "models")
    default, models = _policy(base, ""), {}
    for name, override in overrides.items():
        where = f"models.{name}"
        models[name] = _policy(_merge(base, _tidy(override, default, where)), where)
    config = Config(default, models)
    try:
        orjson.dumps(config.as_dict())
    except (TypeError, ValueError) as error:  # such as half of a surrogate pair in a model's name
        raise ConfigError(f"bad config: {error}") from None
    return config


class _KeysAsWritten(SafeConstructor):
    """A model named `3.10` or `007` is not a number."""

    def flatten_mapping(self, node: MappingNode) -> None:
        super().flatten_mapping(node)
        for key, _ in node.value:
            if isinstance(key, ScalarNode):
                key.tag = "tag:yaml.org,2002:str"


def _mapping(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"bad config: {where or 'the file'}: expected `key: value` lines")
    # JSON writes an emoji as two escapes, which YAML leaves apart.
    return {
        str(key).encode("utf-16", "surrogatepass").decode("utf-16", "replace"): item
        for key, item in (value or {}).items()
    }


def _tidy(section: object, defaults: Struct, where: str, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Check a section's keys, lower the case of keys and names, and drop keys that have no value."""
    known, tidy = (*defaults.__struct_fields__, *also), {}
    for key, value in _mapping(section, where).items():
        key = key.lower()
        here, default = _join(where, key), getattr(defaults, key, None)
        if key not in known:
            guess = "".join(f"; did you mean {match}?" for match in get_close_matches(key, known, 1))
            raise ConfigError(f"bad config: {here}: unknown key{guess}")
        if key in tidy:
            raise ConfigError(f"bad config: {here}: is set twice")
        if isinstance(default, Struct):
            value = _tidy(value, default, here)
        elif key == "ladder" and isinstance(value, list):
            value = [_tidy(rung, Rung(), f"{here}[{number}]") for number, rung in enumerate(value)]
        elif key == "rules" and isinstance(value, list):
            value = [name.lower() if isinstance(name, str) else name for name in value]
        elif key == "mode" and value is not None:
            value = _mode(value, here)
        tidy[key] = value
    return {key: value for key, value in tidy.items() if value is not None}


def _mode(value: object, where: str) -> str:
    if value is False:  # tools that speak YAML 1.1 rewrite `off` so
        return "off"
    if isinstance(value, str) and value.strip().lower() in MODES:
        return value.strip().lower()
    raise ConfigError(f"bad config: {where}: expected one of {', '.join(MODES)}, not {reprlib.repr(value)}")


def _merge(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge(base.get(key), value) for key, value in override.items()}


def _policy(settings: dict[str, Any], where: str) -> Policy:
    try:
        return msgspec.convert(settings, Policy, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, path = str(error).partition(" - at `$")
        raise ConfigError(f"bad config: {_join(where, path.strip('.`'))}: {problem}") from None


def _join(*keys: str) -> str:
    return ".".join(filter(None, keys))
