"""How much repetition the request itself calls for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from typing import Any

Messages = Iterable[Any] | Callable[[], Iterable[Any]]

QUOTED_CHARS = 16_000
"""How long an answer may repeat words that it took from the request."""

MAX_PROMPT_CHARS = 4_000_000
"""About a million tokens. Of a longer prompt, the newest messages and both ends of the last count."""

_MAX_WORDS = 24
_MAX_ROWS = 100_000
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]+)")
_ESCAPE = re.compile(r"\\[nrt]")
_DIGITS = re.compile(r"\d+")
_COUNT = re.compile(
    r"(?<!\d)(\d{1,3}(?:[,. ]\d{3})|\d{1,6})(?: [a-z]+){0,2}?\s?"
    r"(?:(?:times|x|copies|repetitions|lines|rows|records|items|entries|objects|elements"
    r"|раза?|строк|veces|vezes|fois|-?mal|volte|keer|razy|kez|kali|lần)\b|[×次遍回行번]|مرة|बार|ครั้ง)"
)


class Request:
    """The user and tool messages of a request, read when they are first needed."""

    __slots__ = ("_known", "_messages", "_prompt")

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._prompt: str | None = None
        self._known: tuple[list[str], bool, int] = ([], False, 0)

    def allowance(self, sample: str, lap: int, *, deliverable: bool) -> int:
        """The characters of repetition to let pass, given a sample of it and the length of its lap."""
        if self._prompt is None:
            self._prompt = _prompt(self._messages() if callable(self._messages) else self._messages)
            self._messages = ()
        words = _words(sample)
        if words != self._known[0]:
            self._known = (words, *_evidence(words, self._prompt))
        _, quoted, laps = self._known
        # A quarter more, since a model counts badly.
        return max(laps * lap * 5 // 4, QUOTED_CHARS if quoted and deliverable else 0)


def _evidence(words: list[str], prompt: str) -> tuple[bool, int]:
    """Whether these words come from the prompt, and how many laps of them it accounts for."""
    found = [word for word in words if word in prompt]
    if not found:
        return False, 0
    quoted = sum(map(len, found)) >= 0.7 * sum(map(len, words))
    rows = max(_rows(word, prompt) for word in found[:4])
    counts = [int(re.sub(r"\D", "", count)) for count in _COUNT.findall(_ends(prompt, 8000))]
    return quoted, max([rows, *counts]) if quoted else rows


def _rows(word: str, prompt: str) -> int:
    """How often the same text, numbers aside, leads from this word to its next use: a table's rows."""
    starts = (match.start() for match in islice(re.finditer(re.escape(word), prompt), _MAX_ROWS))
    rows = Counter(hash(_DIGITS.sub("", prompt[a:b])) for a, b in pairwise(starts) if b - a < 4000)
    most = max(rows.values(), default=0)
    return most + 1 if most >= 4 and most * 8 >= rows.total() else 0


def _words(sample: str) -> list[str]:
    """The longest words of a text. Pairs of characters stand in where a script has no spaces."""
    sample = _ESCAPE.sub(" ", sample).lower()
    # The sample begins and ends anywhere, so its outer words may be fragments.
    words = [pair or word for pair, word in _WORD.findall(sample)]
    distinct = set(words[1:-1]) or set("".join(sample.split()))
    return sorted(distinct, key=lambda word: (-len(word), word))[:_MAX_WORDS]


def _prompt(messages: object) -> str:
    texts, room = [], MAX_PROMPT_CHARS
    for text in reversed(list(_texts(messages))):
        if room <= 0:
            break
        texts.append(_ends(text, room))
        room -= len(text)
    return "\n".join(reversed(texts)).lower()


def _ends(text: str, limit: int) -> str:
    half = limit // 2 + 1
    return text if len(text) <= limit else f"{text[:half]}\n{text[-half:]}"


def _texts(messages: object) -> Iterator[str]:
    for message in messages if isinstance(messages, Iterable) else ():
        if isinstance(message, Mapping) and message.get("role") in ("user", "tool", "function"):
            content = message.get("content")
            for part in content if isinstance(content, list | tuple) else [content]:
                text = part.get("text") if isinstance(part, Mapping) else part
                if isinstance(text, str):
                    yield text
