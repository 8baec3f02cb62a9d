"""How much repetition the request itself calls for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from typing import Any

Messages = Iterable[Any] | Callable[[], Iterable[Any]]
"""Chat messages as `{"role", "content"}`, or a function that returns them."""

QUOTED_CHARS = 16_000
"""How long an answer may repeat words that it took from the request."""

MAX_PROMPT_CHARS = 4_000_000
"""About a million tokens. Of a longer prompt, the newest messages count, and both ends of a huge one."""

_MAX_WORDS = 24
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]+|\d+)")
_JSON_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\[nrt]")
_DIGITS = re.compile(r"\d+")
_AMOUNT = r"\d{1,3}[,. ]\d{3}|\d{1,6}|hundred|thousand"
_COUNT = re.compile(
    rf"(?<!\d)({_AMOUNT})(?: [a-z]+){{0,2}}?[ -]?(?:[×次遍回行번]|مرة|बार|ครั้ง"
    r"|(?:times|x|copies|repetitions|lines|rows|records|items|entries|objects|elements"
    r"|раза?|строк|veces|vezes|fois|mal|volte|keer|razy|kez|kali|lần)\b)"
    rf"|(?:\bx|×|\b1 to) ?({_AMOUNT})"
)
_ASKS_TO_REPEAT = re.compile(r"repe[at]|répét|wiederhol|повтор|重复|重複|繰り返|반복|cop[yi]|\d\d")


class Request:
    """The user and tool messages of a request, read when they are first needed and never copied whole."""

    __slots__ = ("_messages", "_texts")

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._texts: list[str] | None = None

    def allowance(self, sample: str, lap: int, *, answer: bool) -> int:
        """The characters of repetition to let pass, given two laps or more of it and the lap's length."""
        if self._texts is None:
            messages, self._messages, self._texts = self._messages, (), []
            self._texts = _newest(messages() if callable(messages) else messages)
        prompt = "\n".join(self._texts).lower()
        words = _words(sample) if prompt else {}
        found = [word for word in words if word in prompt]
        share = sum(map(len, found)) / (sum(map(len, words)) or 1)
        quoted = share >= 0.7
        # A table that is converted gains words of the new format.
        if not quoted and not (answer and share >= 0.2):
            return 0
        # Text that is word for word in the prompt, laps and all, is being copied.
        allowed = len(prompt) if len(sample) >= 1000 and sample.lower() in prompt else 0
        for word in found[:4]:
            uses, chars = _table(word, prompt)
            allowed = max(allowed, 2 * chars, uses * len(sample) // words[word])
        if quoted:
            allowed = max(allowed, _count_near(found[0], prompt, lap) * lap)
        # A model counts badly, so it gets a quarter more.
        allowed += allowed // 4
        # One word of a short question, over and over, is an ordinary loop.
        meant = allowed or len(found) >= 3 or len(prompt) > 200 or _ASKS_TO_REPEAT.search(prompt)
        return max(allowed, QUOTED_CHARS) if answer and quoted and meant else allowed


def _words(sample: str) -> dict[str, int]:
    """The longest words that recur, with their counts. In unspaced scripts, pairs of characters serve."""
    sample = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1] or "20", 16)), sample.lower()).lower()
    counts = Counter(pair or word for pair, word in _WORD.findall(sample))
    if max(counts.values(), default=0) < 2:
        counts = Counter("".join(sample.split()))
    recurring = sorted((word for word, count in counts.items() if count > 1), key=lambda word: -len(word))
    return {word: counts[word] for word in recurring[:_MAX_WORDS]}


def _table(word: str, prompt: str) -> tuple[int, int]:
    """How often the word is used in rows that recur but for their numbers, and how long those rows are."""
    starts = [match.start() for match in islice(re.finditer(re.escape(word), prompt), 2000)]
    rows = [prompt[a:b] for a, b in pairwise(starts) if b - a < 2000]
    shapes = [hash(_DIGITS.sub("", row)) for row in rows]
    counts = Counter(shapes)
    recurring = [len(row) for row, shape in zip(rows, shapes, strict=True) if counts[shape] >= 4]
    if len(recurring) * 4 <= len(starts):
        return 0, 0
    uses = prompt.count(word)
    return uses * len(recurring) // len(rows), uses * sum(recurring) // len(rows)


def _count_near(word: str, prompt: str, lap: int) -> int:
    """The largest count, as in "100 times", around the word's first and last use or at the very end."""
    places, around = (prompt.find(word), prompt.rfind(word), len(prompt)), lap + 300
    text = "\n".join(prompt[max(0, place - around) : place + around] for place in places)
    amounts = (before or after for before, after in _COUNT.findall(text))
    spelled = {"hundred": 900, "thousand": 9000}
    return max((spelled.get(amount) or int(re.sub(r"\D", "", amount)) for amount in amounts), default=0)


def _newest(messages: object) -> list[str]:
    texts, room = [], MAX_PROMPT_CHARS
    for text in reversed(list(_texts(messages))):
        if room < 2:
            break
        texts.append(text if len(text) <= room else f"{text[: room // 2]}\n{text[-room // 2 :]}")
        room -= len(text)
    return texts[::-1]


def _texts(messages: object) -> Iterator[str]:
    for message in messages if isinstance(messages, Iterable) else ():
        if isinstance(message, Mapping) and message.get("role") in ("user", "tool", "function"):
            content = message.get("content")
            for part in content if isinstance(content, list | tuple) else [content]:
                text = part.get("text") if isinstance(part, Mapping) else part
                if isinstance(text, str):
                    yield text
