"""Gathers text into strides, lets the rules look at each, and turns their scores into a verdict."""

from dataclasses import dataclass

from gate.detector._numbered import DIGITS, counts_up, with_digits
from gate.detector._request import Messages, Request
from gate.detector._settings import DEFAULTS, RULES, Channel, Thresholds
from gate.detector._tail import NEAR, Tail, count_chars

STRIDE = 64


@dataclass(frozen=True, slots=True)
class Verdict:
    """A loop. Positions count the characters of the channel."""

    rule: str
    at: int
    onset: int
    period: int


class Detector:
    """Watches one channel of one output."""

    def __init__(
        self,
        channel: Channel = "reasoning",
        thresholds: Thresholds = DEFAULTS,
        messages: Messages = (),
        patience: float = 1.0,
        *,
        keep_scoring: bool = False,
    ) -> None:
        self.verdict: Verdict | None = None
        self.chars = 0
        self.repeating = False
        self.headroom = STRIDE
        self._key = RULES["exact"].thresholds[channel]
        self.peaks: dict[str, float] = {self._key: 0}
        self._answer = channel == "answer"
        self._thresholds = thresholds
        self._request = Request(messages)
        self._patience = patience
        self._keep_scoring = keep_scoring
        self._pending = ""
        self._looks = 0
        self._raw = Tail(48 << 10)
        self._plain = Tail(8 << 10)
        self._exact = self._list = (0, 0)

    def feed(self, text: str) -> Verdict | None:
        """Take the next characters; return the verdict, if there is one by now."""
        size = len(text)
        self.chars += size
        if size < self.headroom:
            self.headroom -= size
            self._pending += text
            return self.verdict
        start = 0
        while size - start >= self.headroom:
            if self.verdict and not self._keep_scoring:
                return self.verdict
            end = start + self.headroom
            self._look(self._pending + text[start:end], self.chars - size + end)
            self._pending, start = "", end
        self._pending = text[start:]
        self.headroom -= size - start
        return self.verdict

    def _look(self, text: str, at: int) -> None:
        piece = text.encode(errors="replace")
        self._looks = looks = self._looks + 1
        reach = NEAR + 128 * (looks & -looks)
        self.headroom, self.repeating = STRIDE, False
        raw, plain, rules = self._raw, self._plain, self._thresholds.rules
        data = raw.data
        if not raw.extend(piece, reach) and raw.period:
            self._exact = (
                at - count_chars(data[-raw.period - raw.matched :]),
                count_chars(data[-raw.period :]),
            )
        if raw.period and "exact" in rules:
            self._judge("exact", at, *self._exact)
        if "numbered" not in rules:
            return
        if not plain.extend(piece.translate(None, DIGITS), min(reach, 2048)):
            self._list = (0, 0)
        if plain.period and plain.matched > raw.matched and plain.matched * 2 >= plain.period:
            end = len(data) - len(piece) + len(piece.rstrip(DIGITS))
            size = plain.period + plain.matched
            lap = data[with_digits(data, plain.period, end) : end].decode(errors="ignore")
            laps = data[with_digits(data, min(size, 2 * plain.period + 128), end) : end]
            if lap.strip("0123456789.,:) \n") and counts_up(laps.decode(errors="ignore"), lap):
                if not self._list[1]:
                    self._list = at - count_chars(data[with_digits(data, size, end) :]), len(lap)
                self._judge("numbered", at, *self._list)
            else:
                self._list = (0, 0)

    def _judge(self, rule: str, at: int, start: int, lap: int) -> None:
        span = at - start
        wait = (2 * lap if lap > 200 else min(340, max(200, 2 * lap))) - span
        if wait > 0:
            self.headroom = min(self.headroom, wait)
            return
        self.repeating = True
        sample = self._raw.data[-1024:].decode(errors="ignore")[-max(200, 2 * lap) :]
        default = getattr(DEFAULTS, self._key)
        if self._answer:
            usual = max(default, min(11 * lap, max(11_000, 4 * lap)))
        else:
            usual = max(default + min(start // 10, 1086), 4 * lap)
            if not any(map(str.isalpha, sample)) and any(map(str.isdigit, sample)):
                usual = max(usual, 4000)
        if rule == "numbered":
            usual = max(usual, 3000)
        evidence = span / self._patience
        score = evidence if evidence >= usual else evidence * default / usual
        if score >= getattr(self._thresholds, self._key):
            if span <= self._request.allowance(sample, lap, deliverable=self._answer):
                return
            self.verdict = self.verdict or Verdict(rule, at, start + lap, lap)
        self.peaks[self._key] = max(self.peaks[self._key], int(score))


def scan(
    text: str, channel: Channel = "reasoning", thresholds: Thresholds = DEFAULTS, messages: Messages = ()
) -> Verdict | None:
    """Judge a whole text."""
    return Detector(channel, thresholds, messages).feed(text)
