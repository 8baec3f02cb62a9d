"""Runs the proxy's detector over a saved output."""

from dataclasses import dataclass, field

from gate.analysis.outputs import Output
from gate.config import Config
from gate.detector import Channel, Detector, Thresholds, Verdict

MAX_LAP_CHARS = 200
"""How much of a lap is shown."""


@dataclass(slots=True)
class Finding:
    """An output's first loop. Positions count the characters of its channel."""

    rule: str
    channel: str
    at: int
    onset: int
    period: int
    lap: str
    looped_chars: int
    """From the second lap to the end of the channel."""
    share_after_alarm: float
    """How much of the whole output a cut would have spared."""


@dataclass(slots=True)
class Judgement:
    finding: Finding | None = None
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    """As in the log: by channel, then by threshold."""


def judged_as(channel: str) -> Channel:
    """Tool calls get an answer's patience."""
    return "reasoning" if channel == "reasoning" else "answer"


def judge(output: Output, thresholds: Thresholds, *, keep_scoring: bool = False) -> Judgement:
    judgement, before = Judgement(), 0
    for channel, text in output.texts.items():
        detector = Detector(judged_as(channel), thresholds, output.messages, keep_scoring=keep_scoring)
        verdict = detector.feed(text)
        judgement.peaks[channel] = detector.peaks
        if verdict and not judgement.finding:
            judgement.finding = _finding(output, channel, verdict, before)
            if not keep_scoring:
                break
        before += len(text)
    return judgement


def judge_by_model(config: Config, output: Output) -> Judgement:
    return judge(output, thresholds_for(config, output.model))


def thresholds_for(config: Config, model: str) -> Thresholds:
    return (config.named(model) or config.default).detect


def _finding(output: Output, channel: str, verdict: Verdict, before: int) -> Finding:
    text, skipped = output.texts[channel], output.skipped_chars
    shown = min(verdict.period or MAX_LAP_CHARS, MAX_LAP_CHARS)
    return Finding(
        verdict.rule,
        channel,
        at=skipped + verdict.at,
        onset=skipped + verdict.onset,
        period=verdict.period,
        lap=text[verdict.onset : verdict.onset + shown],
        looped_chars=len(text) - verdict.onset,
        share_after_alarm=1 - (skipped + before + verdict.at) / output.chars,
    )
