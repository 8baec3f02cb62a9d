"""Finds loops in a language model's output."""

from msgspec import Struct


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    repeat_chars: int = 450
    answer_repeat_chars: int = 2100
