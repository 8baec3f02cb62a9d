"""The rules by name, and what an operator can tune."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

Channel = Literal["reasoning", "answer"]
"""Tool calls are judged as an answer."""

RuleName = Literal["exact", "numbered", "drift", "stall", "runon", "classic"]

_Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """The `detect` section of the config. A higher value always means a later cut."""

    rules: tuple[RuleName, ...] = ("exact", "numbered", "drift", "stall", "runon")
    repeat_chars: _Count = 550
    answer_repeat_chars: _Count = 2100
    drift_chars: _Count = 1250
    answer_drift_chars: _Count = 3000
    stall_chars: _Count = 55_000
    runon_chars: _Count = 3000
    answer_runon_chars: _Count = 12_000
    classic_window_words: Annotated[int, Meta(ge=1, le=1000)] = 32
    classic_min_words: _Count = 3000
    classic_repeats: Annotated[int, Meta(ge=2, le=1_000_000_000)] = 5
    classic_share: Annotated[float, Meta(ge=0, le=1)] = 0.35


DEFAULTS = Thresholds()


@dataclass(frozen=True)
class Rule:
    """One way to recognise a loop."""

    sentence: str
    """What the rule looks for, in an operator's words."""
    thresholds: Mapping[Channel, str]
    """For each channel that the rule watches, the field of `Thresholds` that keys its peak."""


def _each_channel(name: str) -> Mapping[Channel, str]:
    return {"reasoning": name, "answer": f"answer_{name}"}


RULES: Mapping[str, Rule] = {
    "exact": Rule("The same text comes again and again, back to back.", _each_channel("repeat_chars")),
    "numbered": Rule(
        "The same text comes again and again under a rising number.", _each_channel("repeat_chars")
    ),
    "drift": Rule(
        "Prose keeps reusing its own phrases, reworded or reshuffled.", _each_channel("drift_chars")
    ),
    "stall": Rule(
        "Reasoning of any kind has brought next to nothing new for a very long time.",
        {"reasoning": "stall_chars"},
    ),
    "runon": Rule("Words or blank space pour out with no punctuation at all.", _each_channel("runon_chars")),
    "classic": Rule(
        "In a long output, many runs of 32 words occur more than once.",
        {"reasoning": "classic_share", "answer": "classic_share"},
    ),
}
