"""Checks `loop-gate calibrate` on a labelled corpus, and exits 1 where it falls short.

    python bench/calibration.py outputs.jsonl.xz

Rows have `text`, `set` (fine, recovered, endless or drifting) and `kind`. A config fitted to one half must
do no worse than the defaults on the other, and one fitted to the grid and matrix answers must be looser.
"""

import hashlib
import json
import lzma
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CAPPED = ("endless", "drifting")
GRIDS = re.compile("grid|matrix|boards", re.IGNORECASE)


def loop_gate(command, rows, folder, config=None):
    path = folder / "rows.jsonl"
    with path.open("w") as file:
        for row in rows:
            finish = "length" if row["set"] in CAPPED else "stop"
            print(json.dumps({"id": row["id"], "text": row["text"], "finish_reason": finish}), file=file)
    (folder / "config.yaml").write_text(json.dumps(config or {}))
    flags = ["--json", "--config", folder / "config.yaml"]
    output = subprocess.check_output([sys.executable, "-m", "gate", command, *flags, path])
    return [json.loads(line) for line in output.splitlines()]


def figures(rows, folder, config=None):
    """Finished outputs passed, loops caught and characters saved: more is better for each."""
    pairs = list(zip(rows, loop_gate("scan", rows, folder, config), strict=True))
    saved = [len(row["text"]) - found["at"] for row, found in pairs if found["loop"] and row["set"] in CAPPED]
    return sum(not found["loop"] for row, found in pairs if row["set"] not in CAPPED), len(saved), sum(saved)


def changes(fitted):
    return {
        key: (f["before"], f["after"]) for key, f in fitted["thresholds"].items() if f["before"] != f["after"]
    }


def check_half(name, fitting, other, folder):
    [fitted] = loop_gate("calibrate", fitting, folder)
    before = figures(other, folder)
    after = figures(other, folder, fitted["config"])
    print(f"{name}: changes {changes(fitted)}; passed, caught, saved on the other half: {before} -> {after}")
    return all(new >= old for old, new in zip(before, after, strict=True))


def check_grids(rows, folder):
    grids = [row for row in rows if row["set"] == "fine" and GRIDS.search(row.get("kind", ""))]
    [fitted] = loop_gate("calibrate", grids, folder)
    print(f"{len(grids)} grids and matrices: changes {changes(fitted)}")
    return bool(changes(fitted)) and all(after > before for before, after in changes(fitted).values())


def main(corpus):
    with lzma.open(corpus, "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    halves = [], []
    for row in rows:
        halves[hashlib.sha256(row["id"].encode()).digest()[0] % 2].append(row)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = [
            check_half("first half", *halves, folder),
            check_half("second half", *reversed(halves), folder),
            check_grids(rows, folder),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
