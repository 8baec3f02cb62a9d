"""Real text for prompts and replies."""

import argparse
import calendar
import difflib
import html.entities
import http
import inspect
import json
import lzma
import random
import re
from encodings import cp1251
from pydoc_data.topics import topics

COUNT = 32
CHARS = 40_000
"""Of each text. Shorter ones are followed by others of their kind."""

_TAGS = re.compile(r"</?(?:think|tool_call)>")


def standard():
    """Prose, code, JSON, tables and grids that every Python has."""
    prose = "\n".join(topics.values())
    kinds = [
        *[prose] * 3,
        inspect.getsource(argparse),
        inspect.getsource(difflib),
        json.dumps(html.entities.html5, ensure_ascii=False, indent=1),
        "".join(f"| {s.value} | {s.phrase} | {s.description} |\n" for s in http.HTTPStatus) + prose[:CHARS],
        calendar.calendar(2024) + inspect.getsource(cp1251) + prose[:CHARS],
    ]
    dice = random.Random(0)
    starts = [(kind, dice.randrange(max(1, len(kind) - CHARS))) for kind in kinds * (COUNT // len(kinds))]
    return [kind[start : start + CHARS] for kind, start in starts]


def from_file(path):
    """Rows of `{"text"}`, as JSON Lines or its `.xz`. Rows with a `set` other than `fine` are left out."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as file:
        rows = (json.loads(line) for line in file if line.strip())
        pool = [row["text"] for row in rows if row.get("set", "fine") == "fine"]
    random.Random(0).shuffle(pool)
    texts = [""]
    for text in pool:
        texts[-1] += _TAGS.sub("", text) + "\n\n"
        if len(texts[-1]) >= CHARS:
            texts.append("")
    if len(texts) == 1:
        raise ValueError(f"it has under {CHARS:,} characters of text")
    return [text[:CHARS] for text in texts[:-1][:COUNT]]
