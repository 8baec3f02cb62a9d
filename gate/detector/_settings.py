"""The rules by name, and what an operator can tune."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

Channel = Literal["reasoning", "answer"]
RuleName = Literal["exact", "numbered"]

_Chars = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """The `detect` section of the config."""

    rules: tuple[RuleName, ...] = ("exact", "numbered")
    repeat_chars: _Chars = 450
    answer_repeat_chars: _Chars = 2100


DEFAULTS = Thresholds()


@dataclass(frozen=True)
class Rule:
    """One way to recognise a loop."""

    sentence: str
    thresholds: Mapping[Channel, str]
    """For each channel, the field of `Thresholds` that the rule's peak is compared with."""


_REPEAT: Mapping[Channel, str] = {"reasoning": "repeat_chars", "answer": "answer_repeat_chars"}

RULES: Mapping[str, Rule] = {
    "exact": Rule("The same text comes again and again, back to back.", _REPEAT),
    "numbered": Rule("A list repeats the same item under a rising number.", _REPEAT),
}
