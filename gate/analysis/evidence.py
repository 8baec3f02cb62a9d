"""Gathers how each output scored and how it ended, from saved text or from a shadow log."""

import pickle
import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from gate.analysis.judging import Judgement, judge, judged_as, thresholds_for
from gate.analysis.logs import Generation
from gate.analysis.outputs import Output
from gate.analysis.terminal import plain
from gate.analysis.workers import judged
from gate.config import Config
from gate.detector import RULES
from gate.errors import UserError

REACH = 0.5
"""No threshold is lowered to less than this share of itself, so lower scores can never be cut."""
MAX_MODELS_NAMED = 20

_LOGGED_ENDS = {"capped": True, "finished": False}
_OTHER_MODEL = "is from another model"
_NO_FINISH = "ended neither by itself nor at the cap, or does not say (see --finish-field)"


@dataclass(slots=True)
class Case:
    """An output that some threshold within reach would cut."""

    name: str
    capped: bool
    tokens: float
    peaks: dict[str, float]
    share_after_alarm: float
    """Under the thresholds in force."""
    stored_at: int | None = None
    """Where its text is in the temporary file. A log has none."""


class Evidence:
    """Keeps eight bytes for each score. The texts of the cases wait in a temporary file."""

    def __init__(self, config: Config, model: str | None) -> None:
        self.thresholds = thresholds_for(config, model) if model else config.default.detect
        self.cases: list[Case] = []
        self.ends: Counter[bool] = Counter()
        """Outputs, by whether they hit the cap."""
        self.scores: dict[tuple[str, bool], array[float]] = defaultdict(lambda: array("d"))
        """By threshold, and by whether the output hit the cap."""
        self.scored: set[str] = set()
        """The thresholds of the rules that are switched on."""
        self.left_out: Counter[str] = Counter()
        self.disagreements = 0
        """Log lines whose verdict these thresholds would not have given."""
        self._config, self._model = config, model
        self._other_models: set[str] = set()
        self._texts = tempfile.TemporaryFile()  # noqa: SIM115
        self._keys = {
            channel: {rule.thresholds[channel] for rule in RULES.values() if channel in rule.thresholds}
            for channel in map(judged_as, ("reasoning", "answer"))
        }

    def close(self) -> None:
        self._texts.close()

    def add_outputs(self, outputs: Iterable[Output], jobs: int) -> None:
        sampled = "is a sample, and those hold flagged outputs only"
        admitted = (o for o in outputs if self._admits(o.model, o.capped, sampled if o.is_sample else None))
        for output, judgement in judged(
            admitted, partial(judge, thresholds=self.thresholds, keep_scoring=True), jobs
        ):
            self._add_output(output, judgement)

    def _add_output(self, output: Output, judgement: Judgement) -> None:
        peaks = self._note(judgement.peaks, bool(output.capped))
        if self._within(peaks, REACH):
            name = output.where if output.id == output.where else f"{output.where} ({output.id})"
            share = judgement.finding.share_after_alarm if judgement.finding else 0
            self.cases.append(
                Case(name, bool(output.capped), output.tokens, peaks, share, self._texts.seek(0, 2))
            )
            pickle.dump(output, self._texts)

    def add_logged(self, line: Generation, where: str) -> None:
        capped = _LOGGED_ENDS.get(line.ended)
        # Enforce cuts, so its log cannot say how far a score would have risen, or how the output would end.
        unfit = "was not in shadow mode" if line.mode != "shadow" else None
        if line.outcome == "unwatched" or capped is None:
            unfit = unfit or "was abandoned, failed or was not watched"
        if not self._admits(line.model, capped, unfit):
            return
        peaks = self._note(line.peaks, bool(capped))
        self.disagreements += self._within(peaks, 1) != bool(line.loops)
        if self._within(peaks, REACH):
            name = f"{where} (trace {line.trace_id})" if line.trace_id else where
            share = line.tokens_after_alarm / max(1, line.generated_tokens)
            self.cases.append(Case(name, bool(capped), line.generated_tokens, peaks, share))

    def check_model(self) -> None:
        """A misspelt name is an error, not a lack of data."""
        if not self.ends and self.left_out.keys() == {_OTHER_MODEL}:
            names = ", ".join(sorted(self._other_models))
            raise UserError(f"--model {self._model}: no such model among {names}")

    def text(self, case: Case) -> Output | None:
        if case.stored_at is None:
            return None
        self._texts.seek(case.stored_at)
        output: Output = pickle.load(self._texts)
        return output

    def _admits(self, model: str, capped: bool | None, unfit: str | None) -> bool:
        if self._model and not (model == self._model or fnmatchcase(model.lower(), self._model.lower())):
            unfit = _OTHER_MODEL
            if len(self._other_models) < MAX_MODELS_NAMED:
                self._other_models.add(plain(model, 60) or "(none)")
        elif thresholds_for(self._config, model) != self.thresholds:
            unfit = "is from a model with thresholds of its own (see --model)"
        elif capped is None:
            unfit = unfit or _NO_FINISH
        if unfit:
            self.left_out[unfit] += 1
        return not unfit

    def _note(self, by_channel: Mapping[str, Mapping[str, float]], capped: bool) -> dict[str, float]:
        """Record an output's highest score for each threshold that applies to it."""
        peaks: dict[str, float] = {}
        for channel, scores in by_channel.items():
            self.scored.update(scores)
            for key in self._keys[judged_as(channel)]:
                peaks[key] = max(peaks.get(key, 0), scores.get(key, 0))
        self.ends[capped] += 1
        for key, peak in peaks.items():
            self.scores[key, capped].append(peak)
        return {key: peak for key, peak in peaks.items() if peak}

    def _within(self, peaks: dict[str, float], share: float) -> bool:
        return any(peak >= share * getattr(self.thresholds, key) for key, peak in peaks.items())
