"""Adds up the log's generations: in all, by model and over time."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from gate.analysis.logs import Generation

MAX_MODELS = 1_000
"""Clients choose the names. Further ones are added up as `other`."""
MAX_PERIODS = 48
_STEP_MINUTES = (1, 5, 15, 60, 6 * 60, 24 * 60, 7 * 24 * 60)


@dataclass(slots=True)
class Totals:
    """`docs/analysis.md` explains each field."""

    requests: int = 0
    loops: int = 0
    generated_tokens: int = 0
    tokens_after_alarm: int = 0
    slot_hours: float = 0
    estimated_requests: int = 0
    would_have_cut: int = 0
    finished_by_themselves: int = 0
    would_save_tokens: int = 0
    would_save_slot_hours: float = 0
    recovered: int = 0
    cut: int = 0
    saved_tokens: int = 0
    saved_slot_hours: float = 0
    abandoned_unseen: int = 0
    abandoned_unseen_slot_hours: float = 0
    unwatched: int = 0
    errors: int = 0

    def add(self, line: Generation) -> None:
        self.requests += 1
        self.generated_tokens += line.generated_tokens
        self.slot_hours += line.seconds / 3600
        self.estimated_requests += line.estimated
        if line.outcome == "healthy":
            return
        self.loops += bool(line.loops)
        self.tokens_after_alarm += line.tokens_after_alarm
        self.saved_tokens += line.tokens_saved
        self.saved_slot_hours += line.seconds_saved / 3600
        self.recovered += line.outcome == "recovered"
        self.cut += line.outcome == "cut"
        self.unwatched += line.outcome == "unwatched"
        self.errors += line.outcome == "error"
        if line.outcome == "would_have_cut":
            self.would_have_cut += 1
            self.finished_by_themselves += line.ended == "finished"
            self.would_save_tokens += line.tokens_after_alarm
            self.would_save_slot_hours += line.seconds_after_alarm / 3600
        elif line.outcome == "abandoned" and line.mode == "shadow" and not any(line.chars.values()):
            self.abandoned_unseen += 1
            self.abandoned_unseen_slot_hours += line.seconds / 3600

    def __iadd__(self, other: Self) -> Self:
        for name in _NAMES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    def as_dict(self) -> dict[str, float]:
        return {name: round(getattr(self, name), 6) for name in _NAMES}


_NAMES = [f.name for f in fields(Totals)]


@dataclass
class Ledger:
    """Its memory grows with the time that the log spans, not with the log's size."""

    models: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    minutes: defaultdict[int, Totals] = field(default_factory=lambda: defaultdict(Totals))
    modes: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    rules: Counter[str] = field(default_factory=Counter)
    last_attempts: Counter[int] = field(default_factory=Counter)
    """The requests with a cut attempt, by the number of attempts that they got."""
    recoveries: Counter[int] = field(default_factory=Counter)

    def add(self, line: Generation) -> None:
        has_room = line.model in self.models or len(self.models) < MAX_MODELS
        self.models[line.model if has_room else "other"].add(line)
        self.minutes[int(line.timestamp.timestamp()) // 60].add(line)
        self.modes[line.mode] += 1
        if line.reason:
            self.reasons[line.reason] += 1
        if line.loops:
            self.rules[line.loops[0].rule] += 1
            if line.outcome != "would_have_cut":
                self.last_attempts[line.attempts] += 1
                self.recoveries[line.attempts] += line.outcome == "recovered"

    @property
    def total(self) -> Totals:
        total = Totals()
        for totals in self.models.values():
            total += totals
        return total

    @property
    def span(self) -> tuple[datetime, datetime]:
        return _time(min(self.minutes)), _time(max(self.minutes) + 1)

    @property
    def step(self) -> timedelta:
        minutes = max(self.minutes) - min(self.minutes)
        return timedelta(
            minutes=next((s for s in _STEP_MINUTES if minutes < s * MAX_PERIODS), _STEP_MINUTES[-1])
        )

    def periods(self) -> dict[datetime, Totals]:
        step = self.step // timedelta(minutes=1)
        periods: dict[datetime, Totals] = defaultdict(Totals)
        for minute in sorted(self.minutes):
            periods[_time(minute - minute % step)] += self.minutes[minute]
        return periods

    def recovery(self) -> list[dict[str, int]]:
        """For each retry, how many requests reached it and how many it cured."""
        return [
            {
                "attempt": attempt,
                "tried": sum(n for last, n in self.last_attempts.items() if last >= attempt),
                "recovered": self.recoveries[attempt],
            }
            for attempt in range(2, max(self.last_attempts, default=0) + 1)
        ]

    def as_dict(self) -> dict[str, Any]:
        start, end = self.span
        return self.total.as_dict() | {
            "start": start.isoformat(),
            "end": end.isoformat(),
            "modes": self.modes,
            "reasons": self.reasons,
            "rules": self.rules,
            "recovery": self.recovery(),
            "models": {name: totals.as_dict() for name, totals in sorted(self.models.items())},
            "period_seconds": int(self.step.total_seconds()),
            "periods": [
                {"start": at.isoformat(), **totals.as_dict()} for at, totals in self.periods().items()
            ],
        }


def _time(minute: int) -> datetime:
    return datetime.fromtimestamp(minute * 60, UTC)
