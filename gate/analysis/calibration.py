"""Places each threshold in the gap between the outputs that finished and the loops that hit the cap.

A threshold moves only on evidence. It rises when finished outputs reach or crowd it, which a few of them
can show. It falls only when that catches more loops and many finished outputs stay well clear.
"""

import heapq
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from gate.analysis.evidence import REACH, Case, Evidence
from gate.analysis.judging import judge
from gate.detector import RULES, Thresholds

MIN_TO_RAISE = 20
MIN_TO_LOWER = 1_000
"""Finished outputs. A new one tops the highest of n with a chance of 1 in n + 1."""
FALSE_CUTS = 0.001
"""The share of finished outputs that may lie above the gap."""
BROKE_OUT = 0.2
"""So may this share of the finished outputs that are cut now: loops that the model broke out of."""
MISSED_LOOPS = 0.02
"""The share of caught loops that may lie below it, as those do that began just before the cap."""
MARGIN = 1.5
"""The headroom that a threshold should leave above the finished outputs."""
CROWD = 0.05
"""The share of finished outputs within the margin that calls for more headroom."""
PRICE = 5
"""Sparing 1% of finished outputs is worth up to this many per cent of the tokens saved."""
MIN_MORE_LOOPS = 3
BORDERLINE = 3
"""How many outputs of each kind are listed for each threshold."""

Decision = Literal["raised", "lowered", "fits", "few_cuts", "too_little_data", "no_gap", "too_costly"]


@dataclass
class Figures:
    loops_caught: int = 0
    healthy_cut: int = 0
    tokens_saved: float = 0


@dataclass
class Fit:
    """One threshold. The scores are sorted."""

    key: str
    finished: list[float]
    capped: list[float]
    before: float
    after: float
    decision: Decision = "fits"
    gap: tuple[float, float] | None = None

    @property
    def rules(self) -> list[str]:
        return [name for name, rule in RULES.items() if self.key in rule.thresholds.values()]


@dataclass
class Borderline:
    case: Case
    key: str
    lap: str


@dataclass
class Calibration:
    thresholds: Thresholds
    fits: list[Fit]
    before: Figures
    after: Figures
    borderline: list[Borderline]
    estimated: bool
    """A log does not say where another threshold would have fired."""


def calibrate(evidence: Evidence) -> Calibration:
    thresholds, fits = evidence.thresholds, []
    for key in Thresholds.__struct_fields__:
        finished, capped = (sorted(evidence.scores[key, end]) for end in (False, True))
        if key in evidence.scored and (finished or capped) and getattr(thresholds, key) > 0:
            fits.append(fit := Fit(key, finished, capped, getattr(thresholds, key), getattr(thresholds, key)))
            _decide(fit, evidence, thresholds)
            thresholds = _with(thresholds, key, fit.after)
    before = _estimate(evidence, evidence.thresholds)
    changed = thresholds != evidence.thresholds
    has_text = all(case.stored_at is not None for case in evidence.cases)
    after = _replay(evidence, thresholds) if changed and has_text else _estimate(evidence, thresholds)
    borderline = [item for fit in fits for item in _borderline(fit, evidence, thresholds)]
    return Calibration(thresholds, fits, before, after, borderline, estimated=changed and not has_text)


def _decide(fit: Fit, evidence: Evidence, thresholds: Thresholds) -> None:
    count, scale = len(fit.finished), _Scale(fit.key)
    if count < MIN_TO_RAISE:
        fit.decision = "too_little_data"
        return
    loops = fit.capped[bisect_left(fit.capped, fit.before) :]
    bottom = loops[int(len(loops) * MISSED_LOOPS)] if loops else math.inf
    cut = count - bisect_left(fit.finished, fit.before)
    top = fit.finished[-1 - int(count * FALSE_CUTS)]
    if 0 < (among_loops := count - bisect_left(fit.finished, bottom)) <= cut * BROKE_OUT:
        top = min(top, fit.finished[-1 - among_loops])
    if top < bottom < math.inf:
        fit.gap = top, bottom
    crowd = (count - bisect_right(fit.finished, scale.times(fit.before, 1 / MARGIN))) / count
    at_risk = crowd if crowd >= CROWD else cut / count
    if top >= bottom:
        fit.decision = "no_gap"
    elif at_risk > FALSE_CUTS + 3 * math.sqrt(FALSE_CUTS / count):  # by more than chance
        _raise(fit, evidence, thresholds, scale.between(top, bottom), at_risk)
    elif at_risk > FALSE_CUTS:
        fit.decision = "few_cuts"
    else:
        _lower(
            fit,
            evidence,
            thresholds,
            scale.round(max(scale.times(fit.finished[-1], MARGIN), fit.before * REACH)),
        )


def _raise(fit: Fit, evidence: Evidence, thresholds: Thresholds, value: float | None, at_risk: float) -> None:
    if value is None:
        fit.decision, fit.gap = "no_gap", None
    elif value > fit.before:
        saved, would_save = (
            _estimate(evidence, _with(thresholds, fit.key, v)).tokens_saved for v in (fit.before, value)
        )
        if saved - would_save > saved * at_risk * PRICE:
            fit.decision = "too_costly"
        else:
            fit.decision, fit.after = "raised", value


def _lower(fit: Fit, evidence: Evidence, thresholds: Thresholds, value: float) -> None:
    caught, would_catch = (
        _estimate(evidence, _with(thresholds, fit.key, v)).loops_caught for v in (fit.before, value)
    )
    if would_catch - caught < MIN_MORE_LOOPS:
        return
    if len(fit.finished) < MIN_TO_LOWER:
        fit.decision = "too_little_data"
    else:
        fit.decision, fit.after = "lowered", value
        fit.gap = fit.finished[-1], fit.capped[bisect_left(fit.capped, value)]


class _Scale:
    """The values that a threshold can take: a length has no real ceiling, and a share has one."""

    def __init__(self, key: str) -> None:
        fields: Any = msgspec.inspect.type_info(Thresholds)
        kind = next(field.type for field in fields.fields if field.name == key)
        self._whole = isinstance(kind, msgspec.inspect.IntType)
        self._ceiling: float = kind.le or kind.lt or math.inf

    def times(self, value: float, factor: float) -> float:
        """Multiplies a length, and the odds of a share."""
        value = min(value, self._ceiling)
        return value * factor / (1 + (factor - 1) * value / self._ceiling)

    def round(self, value: float) -> float:
        """Up to three digits."""
        digits = 2 - math.floor(math.log10(value))
        digits = min(digits, 0) if self._whole else digits
        value = min(round(math.ceil(value * 10**digits) / 10**digits, digits), self._ceiling)
        return int(value) if self._whole else value

    def between(self, top: float, bottom: float) -> float | None:
        """A margin above `top`, or the middle of a gap that is narrower than that."""
        value = self.round(min(self.times(top, MARGIN), (top + bottom) / 2))
        return value if top < value <= bottom else None


def _with(thresholds: Thresholds, key: str, value: float) -> Thresholds:
    return msgspec.structs.replace(thresholds, **{key: value})


def _estimate(evidence: Evidence, thresholds: Thresholds) -> Figures:
    """Counts are exact. For tokens, a score is taken to rise evenly from the alarm to the output's end."""
    figures = Figures()
    for case in evidence.cases:
        shares = []
        for key, peak in case.peaks.items():
            before, after = getattr(evidence.thresholds, key), getattr(thresholds, key)
            if peak >= after:
                shares.append((peak - after) / (peak - before) if after > before else 1)
        if shares:
            _count(figures, case, case.share_after_alarm * max(shares))
    return figures


def _replay(evidence: Evidence, thresholds: Thresholds) -> Figures:
    figures = Figures()
    for case in evidence.cases:
        if (output := evidence.text(case)) and (finding := judge(output, thresholds).finding):
            _count(figures, case, finding.share_after_alarm)
    return figures


def _count(figures: Figures, case: Case, share_after_alarm: float) -> None:
    if case.capped:
        figures.loops_caught += 1
        figures.tokens_saved += case.tokens * share_after_alarm
    else:
        figures.healthy_cut += 1


def _borderline(fit: Fit, evidence: Evidence, thresholds: Thresholds) -> list[Borderline]:
    """The highest output that finished, then the nearest to the threshold that no other one cuts."""

    def score(case: Case) -> float:
        return case.peaks.get(fit.key, 0)

    def is_undecided(case: Case) -> bool:
        return not any(peak >= getattr(thresholds, key) for key, peak in case.peaks.items() if key != fit.key)

    cases = [case for case in evidence.cases if score(case) >= fit.before * REACH]
    near = sorted(filter(is_undecided, cases), key=lambda case: abs(math.log(score(case) / fit.after)))
    highest = heapq.nlargest(1, (case for case in cases if not case.capped), key=score)
    finished = [*highest, *(case for case in near if not case.capped and case not in highest)][:BORDERLINE]
    capped = [case for case in near if case.capped and score(case) <= 4 * fit.after][:BORDERLINE]
    found = []
    for case in finished + capped:
        output = evidence.text(case)
        finding = output and judge(output, _with(thresholds, fit.key, score(case))).finding
        found.append(Borderline(case, fit.key, finding.lap if finding else ""))
    return found
