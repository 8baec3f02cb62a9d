"""Gathers text into strides, shows each to the rules, and turns their findings into a verdict.

Where the looks fall depends on the text alone, so a verdict depends neither on how the text was split
nor on what follows. Each look costs a bounded amount of work, most of it in C.
"""

from dataclasses import dataclass
from functools import lru_cache

from gate.detector._classic import Classic
from gate.detector._drift import WINDOW, Drift, Stall, locate
from gate.detector._exact import Exact
from gate.detector._finding import Finding
from gate.detector._laps import RECORDS_CHARS, STUTTER_CHARS, chars_before_hold
from gate.detector._numbered import LIST_LAP_BYTES, Numbered
from gate.detector._peaks import Peaks
from gate.detector._request import Messages, Request
from gate.detector._runon import RunOn
from gate.detector._settings import DEFAULTS, RULES, Channel, Thresholds
from gate.detector._tail import Tail, reach_of

STRIDE = 96
"""Characters between two looks, at most. With the probe, it finds a lap of 200 in time to hold it."""

_HELD_STRIDE = 64
"""Held text waits for the look that sees it break out."""

TAIL_BYTES = 48 << 10
"""About 12,000 tokens in any script. A lap must fit in it."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A loop. Positions count the characters fed to the detector."""

    rule: str
    """A key of `RULES`."""
    at: int
    """How many characters the rule had read."""
    onset: int
    """Where the second lap starts: the text before it is worth keeping."""
    period: int
    """The length of a lap; an estimate for a loop that drifts."""


class Detector:
    """Watches one channel of one output.

    Args:
        channel: An answer gets more patience than reasoning.
        thresholds: Which rules are on, and how much each needs.
        messages: The request's chat messages, or a function that returns them. They are read at most
            once, when a rule is about to fire, to spare repetition that the request calls for.
        patience: A factor on the evidence that the rules need, `classic` aside.
        keep_scoring: Go on updating `peaks` after the verdict.

    Attributes:
        verdict: The first verdict, which stands.
        chars: How many characters were fed.
        repeating: Whether the text now repeats back to back, so that a proxy should hold it.
        headroom: Feeding fewer characters than this changes neither `repeating` nor `verdict`.
        peaks: For each threshold in use, the highest value at which its rule would have fired.
            A stretch that the request turned out to call for does not count.
    """

    def __init__(
        self,
        channel: Channel = "reasoning",
        thresholds: Thresholds = DEFAULTS,
        messages: Messages = (),
        patience: float = 1.0,
        keep_scoring: bool = False,
    ) -> None:
        self._keys = keys = _threshold_names(channel, tuple(thresholds.rules))
        self._thresholds, self._patience, self._keep_scoring = thresholds, patience, keep_scoring
        self._answer = channel == "answer"
        self._request = Request(messages)
        self._allowances: dict[str, tuple[int, int]] = {}
        self._peaks = Peaks(keys.values())
        self._classic = Classic(thresholds) if "classic" in keys else None
        self._pending = ""
        self._looks = self._next_sample = 0
        self._next_look = STRIDE

        self.verdict: Verdict | None = None
        self.chars = 0
        self.repeating = False
        self.headroom = 1 if self._classic else STRIDE
        self.peaks = self._peaks.values

    def feed(self, text: str) -> Verdict | None:
        """Take the next characters, and return the verdict if there is one by now."""
        size = len(text)
        self.chars += size
        if size < self.headroom:
            self.headroom -= size
            self._pending += text
            return self.verdict
        start, offset = 0, self.chars - size
        while self.verdict is None or self._keep_scoring:
            end = self._next_look - offset
            part = text[start:end]
            if self._classic:
                self._count_words(self._classic, part)
                if self.verdict and not self._keep_scoring:
                    break
            if end > size:
                self._pending += part
                self.headroom = 1 if self._classic else end - size
                break
            self._look(self._pending + part, self._next_look)
            self._pending, start = "", end
        return self.verdict

    def _start_rules(self) -> None:
        """At the first look, which a short output never reaches."""
        answer, keys = self._answer, self._keys
        self._tail = tail = Tail(TAIL_BYTES)
        self._exact = Exact(tail, answer=answer)
        plain = Tail(3 * LIST_LAP_BYTES if answer else WINDOW)
        self._numbered = Numbered(tail, plain, answer=answer)
        self._samplers: list[Drift | Stall] = [Drift(tail, answer=answer)] if "drift" in keys else []
        if "stall" in keys:
            self._samplers.append(Stall(plain))
        self._runon = RunOn()

    def _look(self, text: str, at: int) -> None:
        if not self._looks:
            self._start_rules()
        piece = text.encode("utf-8", "replace")
        self._looks += 1
        self._next_look, self.repeating = at + STRIDE, False
        tail, reach = self._tail, reach_of(self._looks)
        if not tail.extend(piece, reach) and tail.period:
            self._exact.restart(at)
        if tail.period and "exact" in self._keys:
            self._follow(self._exact, at)
        if self._numbered.look(piece, at, reach) and "numbered" in self._keys:
            self._follow(self._numbered, at, hold=self._numbered.is_list)
        if run := self._runon.look(text, at):
            self._weigh(run, at)
        if at >= self._next_sample:
            self._sample(at)

    def _sample(self, at: int) -> None:
        for sampler in self._samplers:
            for finding in sampler.look(at) if at >= sampler.due else ():
                self._weigh(finding, at)
        self._next_sample = min([sampler.due for sampler in self._samplers], default=at)

    def _follow(self, rule: Exact | Numbered, at: int, hold: bool = True) -> None:
        span = at - rule.start
        if hold:
            if (wait := chars_before_hold(rule.lap) - span) > 0:
                self._next_look = min(self._next_look, at + wait)
            else:
                self._next_look, self.repeating = min(self._next_look, at + _HELD_STRIDE), True
        if span >= 2 * rule.lap:
            finding = rule.finding(at)
            self._weigh(finding, at)
            if finding.usual > span:
                self._next_look = min(self._next_look, rule.start + finding.usual)

    def _weigh(self, finding: Finding, at: int) -> None:
        key = self._keys.get(finding.rule)
        if key is None or (not finding.lap and at - finding.start < self._least_chars()):
            return
        default = getattr(DEFAULTS, key)
        score = int(finding.score(default))
        if finding.score(default, self._patience) < getattr(self._thresholds, key):
            self._peaks.record(key, score, finding.start, at)
        elif at - finding.start <= self._allowance(finding):
            self._peaks.excuse(finding.start, at)
        else:
            self._peaks.settle(key, score)
            self.verdict = self.verdict or self._verdict(finding, at)

    def _least_chars(self) -> int:
        """No rule cuts what would be allowed as an exact repetition."""
        if self._answer:
            return max(self._thresholds.answer_repeat_chars, RECORDS_CHARS)
        return max(self._thresholds.repeat_chars, STUTTER_CHARS + 500)

    def _allowance(self, finding: Finding) -> int:
        start, allowed = self._allowances.get(finding.rule, (None, 0))
        if start != finding.start:
            periodic = self._periodic()
            lap = finding.lap or (periodic.lap if periodic else 1000)
            sample = self._tail.text(16_000)[-max(2 * lap + 32, 128) :]
            allowed = self._request.allowance(sample, lap, answer=self._answer)
            self._allowances[finding.rule] = finding.start, allowed
        return allowed

    def _periodic(self) -> Exact | Numbered | None:
        """The rule that knows the lap, if the text now repeats back to back."""
        if self._numbered.lap:
            return self._numbered
        return self._exact if 0 < self._tail.period <= self._tail.matched else None

    def _verdict(self, finding: Finding, at: int) -> Verdict:
        if finding.lap:
            return Verdict(finding.rule, at, finding.start + finding.lap, finding.lap)
        if finding.rule == "runon":
            return Verdict(finding.rule, at, finding.start, STRIDE)
        onset, lap = locate(self._tail, finding.start, at)
        if (periodic := self._periodic()) and periodic.start <= onset:
            onset, lap = periodic.start + periodic.lap, periodic.lap
        return Verdict(finding.rule, at, onset, lap)

    def _count_words(self, classic: Classic, text: str) -> None:
        for loop in classic.feed(text):
            self.verdict = self.verdict or Verdict("classic", *loop)
            if not self._keep_scoring:
                break
        self.peaks[self._keys["classic"]] = classic.peak


def scan(
    text: str, channel: Channel = "reasoning", thresholds: Thresholds = DEFAULTS, messages: Messages = ()
) -> Verdict | None:
    """Judge a whole text as a `Detector` would."""
    return Detector(channel, thresholds, messages).feed(text)


@lru_cache(maxsize=64)
def _threshold_names(channel: Channel, rules: tuple[str, ...]) -> dict[str, str]:
    """For each rule that is on and watches the channel, the name of its threshold."""
    return {rule: RULES[rule].thresholds[channel] for rule in rules if channel in RULES[rule].thresholds}
