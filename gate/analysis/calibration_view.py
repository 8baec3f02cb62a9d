"""Words a calibration, and writes its config."""

import io
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec
from ruamel.yaml import YAML

from gate.analysis.calibration import MIN_TO_LOWER, MIN_TO_RAISE, Calibration, Fit
from gate.analysis.document import Block, Heading, Paragraph, Quotes, Scores, Table
from gate.analysis.evidence import Evidence
from gate.analysis.terminal import count, percent, plain
from gate.config import Config
from gate.detector import RULES, Thresholds

_QUANTILES = {"lowest": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "99%": 0.99, "highest": 1}
_DECISIONS = {
    "raised": "Raised from {before} to {after}: outputs that finished reach it or come close.",
    "lowered": "Lowered from {before} to {after}: that catches more loops, well clear of what finished.",
    "fits": "Kept at {before}, which fits.",
    "few_cuts": "Kept at {before}: it cuts too few of the outputs that finished to tell that from chance.",
    "too_little_data": f"Kept at {{before}}: too little data. Raising a threshold takes {MIN_TO_RAISE} "
    f"finished outputs, and lowering one takes {MIN_TO_LOWER:,}.",
    "no_gap": "Kept at {before}: there is no gap. Some outputs that finished score as high as loops that "
    "hit the cap. They may be loops that the model broke out of: read them.",
    "too_costly": "Kept at {before}: a threshold in the gap would spare few outputs, and let every loop run "
    "much longer.",
}


def settings(calibration: Calibration, config: Config, model: str | None) -> dict[str, Any]:
    """The fitted thresholds, and any other that differs from the default or from the config's top level."""
    values, defaults, inherited = map(
        msgspec.to_builtins, (calibration.thresholds, Thresholds(), config.default.detect)
    )
    fitted = {fit.key for fit in calibration.fits}
    detect = {
        "detect": {k: v for k, v in values.items() if k in fitted or not v == defaults[k] == inherited[k]}
    }
    if not model:
        return detect
    # An entry under the model's own name hides the glob that it matched, and so must repeat its settings.
    own, usual = (msgspec.to_builtins(p) for p in (config.named(model) or config.default, config.default))
    return {"models": {model: {key: own[key] for key in own if own[key] != usual[key]} | detect}}


def as_yaml(document: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(document, text)
    return text.getvalue().rstrip()


def as_dict(calibration: Calibration, evidence: Evidence) -> dict[str, Any]:
    return {
        "finished": evidence.ends[False],
        "capped": evidence.ends[True],
        "left_out": evidence.left_out,
        "changed": calibration.thresholds != evidence.thresholds,
        "estimated": calibration.estimated,
        "before": {name: round(value) for name, value in asdict(calibration.before).items()},
        "after": {name: round(value) for name, value in asdict(calibration.after).items()},
        "thresholds": {
            fit.key: {name: getattr(fit, name) for name in ("rules", "before", "after", "decision", "gap")}
            | {"finished": _quantiles(fit.finished), "capped": _quantiles(fit.capped)}
            for fit in calibration.fits
        },
        "borderline": [
            {
                "name": b.case.name,
                "capped": b.case.capped,
                "threshold": b.key,
                "score": b.case.peaks[b.key],
                "lap": b.lap,
            }
            for b in calibration.borderline
        ],
    }


def describe(calibration: Calibration, evidence: Evidence, baseline: str) -> Iterator[Block]:
    finished, capped = evidence.ends[False], evidence.ends[True]
    yield Paragraph(
        f"{count(finished + capped, 'output')}: {finished:,} finished and {capped:,} hit the cap."
    )
    for reason, number in evidence.left_out.most_common():
        yield Paragraph(f"Left out {number:,}: each {reason}.")
    if evidence.disagreements:
        yield Paragraph(
            f"{count(evidence.disagreements, 'log line')} came from other thresholds than the {baseline}, so "
            "the tokens saved are off. Pass the gate's config with --config."
        )
    for fit in calibration.fits:
        yield from _describe_fit(fit, calibration)
    yield Heading("Result")
    rows = [
        (
            name,
            f"{figures.loops_caught:,} of {capped:,}",
            f"{figures.healthy_cut:,} of {finished:,} ({percent(figures.healthy_cut, finished)})",
            f"{figures.tokens_saved:,.0f}",
        )
        for name, figures in ((baseline, calibration.before), ("proposed", calibration.after))
    ]
    yield Table(("", "loops caught (hit the cap)", "healthy cut (finished)", "tokens saved"), rows)
    if calibration.estimated:
        yield Paragraph("A log holds no text, so the proposed thresholds' tokens are an estimate.")
    if calibration.thresholds != evidence.thresholds:
        yield Paragraph("Merge these lines into the gate's config.")
    elif all(fit.decision == "too_little_data" for fit in calibration.fits):
        yield Paragraph(f"There is too little data: keep the {baseline}.")
    else:
        yield Paragraph(f"No threshold changes: keep the {baseline}.")


def _describe_fit(fit: Fit, calibration: Calibration) -> Iterator[Block]:
    yield Heading(fit.key)
    yield Quotes([(f"{name}: {RULES[name].sentence}", "") for name in fit.rules])
    yield Scores("Outputs by score", fit.finished, fit.capped, fit.before, fit.after, fit.gap)
    rows = [
        (
            name,
            f"{len(scores):,}",
            *(map(_number, _quantiles(scores).values()) if scores else "-" * len(_QUANTILES)),
        )
        for name, scores in (("finished", fit.finished), ("hit the cap", fit.capped))
    ]
    yield Table(("peak score", "outputs", *_QUANTILES), rows)
    gap = ""
    if fit.gap:
        outliers = ", but for a few outliers" * any(
            fit.gap[0] < s < fit.gap[1] for s in fit.finished + fit.capped
        )
        gap = f"The gap runs from {_number(fit.gap[0])} to {_number(fit.gap[1])}{outliers}. "
    elif fit.decision in ("fits", "raised"):
        gap = "No output at the cap reaches the threshold, so the gap has no upper end. "
    yield Paragraph(
        gap + _DECISIONS[fit.decision].format(before=_number(fit.before), after=_number(fit.after))
    )
    if items := [item for item in calibration.borderline if item.key == fit.key]:
        yield Paragraph("Borderline outputs to read:")
        yield Quotes(
            [
                (
                    f"{plain(item.case.name, 300)}: {'hit the cap' if item.case.capped else 'finished'}, "
                    f"score {_number(item.case.peaks[fit.key])}",
                    plain(item.lap, 90),
                )
                for item in items
            ]
        )


def _quantiles(scores: list[float]) -> dict[str, float]:
    return {name: scores[round(at * (len(scores) - 1))] for name, at in _QUANTILES.items() if scores}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
