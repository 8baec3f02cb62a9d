"""Words the totals of a log."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from gate.analysis.document import Block, Heading, Paragraph, Table, Timeline
from gate.analysis.terminal import count, percent, plain
from gate.analysis.totals import Ledger, Totals


def describe(ledger: Ledger) -> Iterator[Block]:
    total, (start, end) = ledger.total, ledger.span
    yield Paragraph(
        f"{count(total.requests, 'request')} from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"
        f"{_listed(ledger.modes)}. They generated {count(total.generated_tokens, 'token')} "
        f"in {_hours(total.slot_hours)} slot hours."
    )
    yield Paragraph(
        f"Loops: {total.loops:,}{_listed(ledger.rules)}, {percent(total.loops, total.requests)} of requests."
    )
    yield from map(Paragraph, _findings(total, ledger.modes["shadow"]))
    if lowered := ledger.reasons.total():
        yield Paragraph(f"Given less than the configured mode: {lowered:,}{_listed(ledger.reasons)}.")
    if recovery := ledger.recovery():
        yield Heading("Recovery by attempt")
        rows = [
            (str(r["attempt"]), f"{r['tried']:,}", f"{r['recovered']:,}", percent(r["recovered"], r["tried"]))
            for r in recovery
        ]
        yield Table(("attempt", "tried", "recovered", "share"), rows)
    yield Heading("By model")
    models = sorted(ledger.models.items(), key=lambda item: (-item[1].loops, -item[1].requests, item[0]))
    yield _table("model", [(plain(name, 60) or "(none)", totals) for name, totals in models], total)
    yield Heading("Over time")
    periods = ledger.periods()
    yield from _charts(list(periods), list(periods.values()), ledger.step)
    yield _table("from (UTC)", [(f"{at:%Y-%m-%d %H:%M}", totals) for at, totals in periods.items()], total)


def _findings(total: Totals, in_shadow: int) -> Iterator[str]:
    if flagged := total.would_have_cut:
        yield (
            f"Enforce would have cut {flagged:,} and saved {count(total.would_save_tokens, 'token')} "
            f"({percent(total.would_save_tokens, total.generated_tokens)} of all) and "
            f"{_hours(total.would_save_slot_hours)} slot hours, before the cost of its retries. "
            f"{total.finished_by_themselves:,} of the {flagged:,} finished by themselves "
            f"({percent(total.finished_by_themselves, in_shadow)} of the requests in shadow): "
            "false alarms, or loops that the model broke out of."
        )
    if enforced := total.loops - flagged:
        yield (
            f"Enforce stopped {enforced:,}: {total.recovered:,} recovered "
            f"({percent(total.recovered, enforced)}) and {total.cut:,} ended as a cut. It saved up to "
            f"{count(total.saved_tokens, 'token')} and {_hours(total.saved_slot_hours)} slot hours, "
            "if each loop would have run to its token limit."
        )
    if total.abandoned_unseen:
        yield (
            f"Abandoned before shadow saw any text: {count(total.abandoned_unseen, 'request')}, which held "
            f"slots for {_hours(total.abandoned_unseen_slot_hours)} hours. The worst loops end so, when a "
            "client gives up on a whole reply. They are not counted as loops."
        )
    if total.unwatched or total.errors:
        yield f"Not watched: {total.unwatched:,}. Failed: {total.errors:,}."
    if total.estimated_requests:
        yield f"Token counts are partly estimates for {count(total.estimated_requests, 'request')}."


def _table(name: str, rows: list[tuple[str, Totals]], total: Totals) -> Table:
    columns = {"requests": "requests", "loops": "loops"}
    if total.would_have_cut:
        columns |= {
            "finished_by_themselves": "finished\nanyway",
            "would_save_tokens": "tokens\nto save",
            "would_save_slot_hours": "slot hours\nto save",
        }
    if total.loops > total.would_have_cut:
        columns |= {
            "recovered": "recovered",
            "saved_tokens": "tokens\nsaved",
            "saved_slot_hours": "slot hours\nsaved",
        }
    if total.abandoned_unseen:
        columns["abandoned_unseen"] = "abandoned\nunseen"

    def cell(totals: Totals, key: str) -> str:
        return _hours(getattr(totals, key)) if key.endswith("hours") else f"{getattr(totals, key):,}"

    cells = [(label, *(cell(totals, key) for key in columns)) for label, totals in rows]
    return Table((name, *columns.values()), cells)


def _charts(starts: list[datetime], periods: list[Totals], step: timedelta) -> Iterator[Timeline]:
    loops: dict[str, list[float]] = {
        "flagged in shadow": [p.would_have_cut for p in periods],
        "recovered": [p.recovered for p in periods],
        "stopped, not recovered": [p.loops - p.would_have_cut - p.recovered for p in periods],
    }
    tokens: dict[str, list[float]] = {
        "after an alarm": [p.tokens_after_alarm for p in periods],
        "all others": [p.generated_tokens - p.tokens_after_alarm for p in periods],
    }
    yield Timeline("Loops", starts, step, loops)
    yield Timeline("Tokens generated", starts, step, tokens)


def _listed(counts: Mapping[str, int]) -> str:
    items = ", ".join(
        f"{plain(name)} {n:,}" for name, n in sorted(counts.items(), key=lambda i: (-i[1], i[0]))
    )
    return items and f" ({items})"


def _hours(hours: float) -> str:
    if 0 < hours < 0.0001:
        return "<0.0001"
    return f"{hours:.4f}" if 0 < hours < 0.01 else f"{hours:,.2f}"
