"""The detectors of one attempt: one for each choice and channel."""

from collections.abc import Callable, Container
from typing import Any

from gate.detector import Detector, Thresholds, Verdict
from gate.dialects.prompt_ids import PromptIds
from gate.recovery.hidden import HiddenTokens
from gate.telemetry import log
from gate.telemetry.record import Loop

FINAL_PATIENCE = 1.5
"""How much more evidence a cut needs where no retry can follow it."""
MAX_DETECTORS = 128
"""For a request with many choices. Further ones go unwatched."""
MAX_SAMPLE_CHARS = 256 << 10


class Watch:
    """Survives a detector's fault: it goes blind, and the request is served."""

    def __init__(
        self,
        thresholds: Thresholds,
        messages: Callable[[], list[Any]],
        *,
        final_channels: Container[str] = (),
        keep_scoring: bool = False,
        keep_text: bool = False,
    ) -> None:
        self._thresholds = thresholds
        self._messages = messages
        self._final_channels = final_channels
        self._keep_scoring = keep_scoring
        self._detectors: dict[tuple[int, str], Detector] = {}
        self._current: Detector | None = None
        self._texts: dict[tuple[int, str], list[str]] | None = {} if keep_text else None
        self._hidden: HiddenTokens | None = None
        self._primer = ""
        self.prompt_ids = PromptIds()
        self.is_blind = False
        self.chars: dict[str, int] = {}
        self.loop: Loop | None = None
        self.alarm_chars = 0
        """Where the loop was caught, in the characters of all channels together."""

    def prime(self, delivered: str) -> None:
        """Go on from the end of an answer, so that a retry that stays in its loop is held at once."""
        self._primer = delivered
        self._feed((0, "answer"), delivered)

    def feed(self, choice: int, channel: str, text: str) -> None:
        self.chars[channel] = self.chars.get(channel, 0) + len(text)
        self._hidden = None
        self._feed((choice, channel), text)

    def feed_hidden(self, ids: list[int]) -> None:
        if self._hidden is None:
            self._hidden = HiddenTokens(self._thresholds, self.prompt_ids)
        self.chars["hidden"] = self.chars.get("hidden", 0) + len(ids) * HiddenTokens.CHARS_PER_TOKEN
        if not self.is_blind and (verdict := self._hidden.feed(ids)):
            self._catch((0, "hidden"), verdict, overshoot=self._hidden.chars - verdict.at)

    def _feed(self, key: tuple[int, str], text: str) -> None:
        if self.is_blind:
            return
        try:
            detector = self._detectors.get(key) or self._new_detector(key)
            self._current = detector
            if detector and (verdict := detector.feed(text)):
                self._catch(key, verdict, overshoot=detector.chars - verdict.at)
        except Exception as error:
            log.fault("detector", error)
            self.go_blind()
        if self._texts is not None and key in self._detectors:
            self._keep(self._texts.setdefault(key, [""]), text)

    def _new_detector(self, key: tuple[int, str]) -> Detector | None:
        if len(self._detectors) >= MAX_DETECTORS:
            return None
        self._detectors[key] = Detector(
            "reasoning" if key[1] == "reasoning" else "answer",
            self._thresholds,
            self._messages,
            patience=FINAL_PATIENCE if key[1] in self._final_channels else 1.0,
            keep_scoring=self._keep_scoring,
        )
        return self._detectors[key]

    def _catch(self, key: tuple[int, str], verdict: Verdict, overshoot: int) -> None:
        if self.loop is None:
            choice, channel = key
            primed = len(self._primer) if channel == "answer" else 0
            at, onset = max(0, verdict.at - primed), max(0, verdict.onset - primed)
            self.loop = Loop(verdict.rule, channel, choice, at, onset, verdict.period)
            self.alarm_chars = self.total_chars - overshoot

    def go_blind(self) -> None:
        self.is_blind, self._current = True, None

    @property
    def is_primed(self) -> bool:
        return bool(self._primer)

    @property
    def total_chars(self) -> int:
        return sum(self.chars.values())

    @property
    def repeating(self) -> bool:
        """Whether the channel that was fed last is in the middle of a repetition."""
        return self._current is not None and self._current.repeating

    @property
    def headroom(self) -> int:
        """Fewer characters than this change neither `repeating` nor `loop`."""
        return self._current.headroom if self._current else 0

    @property
    def unhurried_chars(self) -> int:
        """How much text may gather unseen, if a loop is still to be caught about on time."""
        thresholds = self._thresholds
        in_answer = "answer" in self.chars or "tool" in self.chars
        threshold = thresholds.answer_repeat_chars if in_answer else thresholds.repeat_chars
        return min(threshold, 1024) // (5 if self.repeating else 1)

    def peaks(self) -> dict[str, dict[str, float]]:
        """The highest scores, by channel and threshold."""
        peaks: dict[str, dict[str, float]] = {}
        for (_, channel), detector in self._detectors.items():
            highest = peaks.setdefault(channel, {})
            for name, score in detector.peaks.items():
                highest[name] = max(score, highest.get(name, 0))
        return peaks

    @staticmethod
    def _keep(pages: list[str], text: str) -> None:
        if len(pages[-1]) < 1024:
            pages[-1] += text[-MAX_SAMPLE_CHARS:]
        else:
            pages.append(text[-MAX_SAMPLE_CHARS:])
            del pages[: -MAX_SAMPLE_CHARS // 1024 - 1]

    def sample(self) -> tuple[str, int] | None:
        """The end of the text that looped, and how many characters came before it."""
        key = (self.loop.choice, self.loop.channel) if self.loop else None
        if not self._texts or key not in self._texts:
            return None
        text = "".join(self._texts[key])[-MAX_SAMPLE_CHARS:]
        return text, self._detectors[key].chars - len(text)
