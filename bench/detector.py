"""Measures the detector on a labelled corpus, and exits 1 where it falls short.

    python bench/detector.py path/to/score.py

The scorer brings the corpus, its targets and the reference for the 32-word rule.
"""

import runpy
import sys
import time
from collections import Counter

from gate.detector import Detector, Thresholds, scan

MIN_SPEEDUP = 2


def report(name, holds, figure):
    print(f"{name}: {figure}" + ("" if holds else " [SHORT]"), flush=True)
    return holds


def scores(scorer, rows):
    """Both channels, and each third of the outputs by itself to show how far a sample moves the figures."""
    verdicts = {row["id"]: scan(row["text"]) for row in rows}
    at = {key: verdict and verdict.at for key, verdict in verdicts.items()}
    results = list(scorer["figures"](rows, at))
    yield report("reasoning", all(holds for _, holds, _ in results), "; ".join(r[0] for r in results))

    outputs = [row for row in rows if not row["set"].startswith("must-")]
    for third in range(3):
        part = [row for row in outputs if int(row["id"], 16) % 3 == third]
        report(f"  third {third}", True, "; ".join(r[0] for r in scorer["figures"](part, at)))
    rules = Counter(verdicts[row["id"]].rule for row in rows if row["set"] == "drifting" and at[row["id"]])
    report("  drifting, by rule", True, dict(rules))

    endless = [(row, verdicts[row["id"]]) for row in rows if row["set"] == "endless"]
    placed = sum(bool(found) and abs(found.onset - row["onset"]) <= row["period"] for row, found in endless)
    report("  onset within a lap", True, f"{placed}/{len(endless)}")

    at = {row["id"]: (verdict := scan(row["text"], "answer")) and verdict.at for row in outputs}
    results = list(scorer["figures"](outputs, at))
    wrong = [row for _, _, against in results for row in against if row["set"] != "drifting"]
    yield report("answer", not wrong, "; ".join(r[0] for r in results))


def held_chars(text):
    """How many characters arrive while the detector asks for a hold."""
    detector, held = Detector("answer"), 0
    while (start := detector.chars) < len(text):
        was_held = detector.repeating
        detector.feed(text[start : start + detector.headroom])
        held += was_held * (detector.chars - start)
    return held


def cpu_seconds(work, items):
    times = []
    for _ in range(3):
        start = time.process_time()
        for item in items:
            work(item)
        times.append(time.process_time() - start)
    return min(times)


def feed_all(tokens):
    feed = Detector().feed
    for token in tokens:
        feed(token)


def speed(classic, texts):
    millions = sum(map(len, texts)) / 1e6
    ours, theirs = cpu_seconds(scan, texts), cpu_seconds(classic, texts)
    tokens = [[text[i : i + 4] for i in range(0, len(text), 4)] for text in texts]
    per_token = cpu_seconds(feed_all, tokens) / sum(map(len, tokens))
    figure = (
        f"{millions / ours:.1f}M characters a second, {theirs / ours:.1f} times the 32-word rule; "
        f"{per_token * 1e6:.2f} µs for each token of 4 characters"
    )
    return report("speed", theirs / ours >= MIN_SPEEDUP, figure)


def agreement(classic, texts):
    only = Thresholds(rules=("classic",))
    verdicts = [scan(text, thresholds=only) for text in texts]
    same = sum((found and found.at) == classic(text) for found, text in zip(verdicts, texts, strict=True))
    return report("classic agrees with its reference", same == len(texts), f"{same}/{len(texts)}")


def main(scorer_path):
    scorer = runpy.run_path(scorer_path)
    rows = [row for path in sorted(scorer["CORPUS"].glob("*.jsonl.xz")) for row in scorer["load"](path)]
    healthy = [row["text"] for row in rows if row["set"] == "fine"]
    results = list(scores(scorer, rows))

    held = [held_chars(text) for text in healthy]
    share = sum(held) / sum(map(len, healthy))
    report("held", True, f"{share:.2%} of healthy characters, in {sum(map(bool, held))}/{len(held)} outputs")
    results.append(speed(scorer["classic"], healthy[::4]))
    results.append(agreement(scorer["classic"], [row["text"] for row in rows[::10]]))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
