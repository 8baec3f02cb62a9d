"""Made-up outputs in the shapes of public bug reports: loops, and healthy texts that look like loops."""

import base64
import itertools
import json
import random

ALPHABETS = {
    "latin": "abcdefghiklmnoprstuvy",
    "cyrillic": "абвгдежзиклмнопрстуыя",
    "arabic": "ابتثجحخدذرزسشصطعفقكلم",
    "chinese": "".join(map(chr, range(0x4E00, 0x5200))),
    "thai": "กขคงจชซดตถทนบปผพฟมยรลวสหอ",
}


class Writer:
    """Writes text that has the statistics of prose and no meaning."""

    def __init__(self, script="latin", seed=0):
        self.random = random.Random(seed)
        self.space, self.stop = {"chinese": ("", "。"), "thai": ("", " ")}.get(script, (" ", ". "))
        sizes = (1, 2, 2, 3) if script == "chinese" else range(2, 10)
        self.vocabulary = [
            "".join(self.random.choices(ALPHABETS[script], k=self.random.choice(sizes))) for _ in range(3000)
        ]
        self.weights = list(itertools.accumulate(1 / (rank + 3) for rank in range(3000)))

    def words(self, count=1):
        return self.space.join(self.random.choices(self.vocabulary, cum_weights=self.weights, k=count))

    def number(self, top=1000):
        return self.random.randrange(top)

    def sentence(self):
        return self.words(6 + self.number(10)).capitalize() + self.stop

    def prose(self, chars):
        """Exactly this many characters, of which the last is a line break."""
        return "".join(self.sentence() for _ in range(chars // 12 + 1))[: chars - 1] + "\n" if chars else ""

    def code(self, lines):
        return each(
            lines, lambda _: f"    {self.words()} = {self.words()}({self.words()}, {self.number()})\n"
        )

    def edited(self, text):
        """The text with a few words put in."""
        return "".join(text[i : i + 700] + self.words(2) for i in range(0, len(text), 700))


def each(count, item):
    return "".join(item(n) for n in range(1, count + 1))


def endless(lap, chars=30_000):
    return (lap * (chars // len(lap) + 1))[:chars]


def numbered(marker, *items, count=900):
    return each(count, lambda n: marker.format(n) + items[n % len(items)] + "\n")


def reshuffled(w, phrases):
    stock = [w.sentence() for _ in range(phrases)]
    return "".join(w.random.choices(stock, k=1500))


def shuffled(w, *pieces):
    return "".join(w.random.choices(pieces, k=20_000))


def reworded(w):
    paragraph = w.prose(900)
    return each(40, lambda _: w.edited(paragraph))


def one_slot(w):
    before, after, slots = w.words(14), w.words(12), [w.words(2) for _ in range(12)]
    return each(400, lambda _: w.space.join((before, w.random.choice(slots), after)) + w.stop)


def growing(w):
    opening, phrase = w.words(8), w.words(3) + w.space
    return each(80, lambda n: f"{opening}{w.space}{phrase * n}{w.stop}")


# Each loop has the rule that names it, and the characters within which reasoning must be cut.
LOOPS = {
    "one sentence": ("exact", 2500, lambda w: endless(w.sentence())),
    "one paragraph": ("exact", 4500, lambda w: endless(w.prose(800))),
    "page of code": ("exact", 16_000, lambda w: endless(w.code(110), 60_000)),
    "glued word": ("exact", 2500, lambda w: endless(w.words())),
    "punctuation": ("exact", 2500, lambda w: endless("!")),
    "whitespace": ("exact", 2500, lambda w: endless("\n \t")),
    "emoji": ("exact", 2500, lambda w: endless("🎉")),
    "special token": ("exact", 2500, lambda w: endless("<|im_start|>")),
    "empty tags": ("exact", 2500, lambda w: endless("<td></td>")),
    "empty table rows": ("exact", 9000, lambda w: endless("|   |   |   |\n")),
    "zeros": ("exact", 9000, lambda w: endless("0")),
    "array of zeros": ("exact", 9000, lambda w: endless("0, ")),
    "base64": ("exact", 2500, lambda w: endless(base64.b64encode(w.random.randbytes(45)).decode())),
    "block of code": ("exact", 6000, lambda w: endless(w.code(30))),
    "one record": ("exact", 2500, lambda w: endless(f'{{"id": 7, "name": "{w.words(2)}"}},\n')),
    "lap that repeats its parts": ("exact", 6000, lambda w: endless(w.sentence() * 3 + w.sentence() * 2)),
    "numbered item": ("numbered", 8000, lambda w: numbered("{}. ", w.words(9))),
    "numbered word": ("numbered", 8000, lambda w: numbered("{}) ", w.words(), count=4000)),
    "numbered cycle": ("numbered", 8000, lambda w: numbered("{}、", w.words(4), w.words(5), w.words(3))),
    "steps": ("numbered", 8000, lambda w: numbered("**Step {}:** ", w.words(9) + " 12")),
    "references": ("numbered", 8000, lambda w: numbered("[{}] ", w.words(9) + " (2019)")),
    "few stock phrases": ("drift", 16_000, lambda w: reshuffled(w, 5)),
    "many stock phrases": ("drift", 20_000, lambda w: reshuffled(w, 40)),
    "paragraph reworded": ("drift", 16_000, reworded),
    "sentence with one slot": ("drift", 16_000, one_slot),
    "growing phrase": ("drift", 16_000, growing),
    "nulls": ("exact", 2500, lambda w: endless("null, ")),
    "citations": ("numbered", 12_000, lambda w: each(4000, lambda n: f"[{n}] ")),
    "irregular escaped blanks": ("runon", 4000, lambda w: shuffled(w, " ", "\\n", "\\t")),
    "irregular invisible blanks": ("runon", 4000, lambda w: shuffled(w, " ", "\u200b", "\n")),
    "Chinese word salad": ("runon", 4000, lambda w: shuffled(w, *ALPHABETS["chinese"])),
}


def record(w, n):
    return {"id": n, "name": w.words(2), "price": w.number(99999) / 100, "active": True, "tags": []}


def reading(w, n):
    return {"sensor": "temperature", "sample": n, "value": w.number(400) / 10, "status": "normal"}


def drafts(w, text, count):
    return each(count, lambda _: w.edited(text) + w.prose(300))


def song(w):
    refrain = w.prose(300)
    return each(8, lambda _: w.prose(250) + refrain) + refrain


def cumulative_song(w):
    opening, gifts = w.words(9), [w.words(4) + ",\n" for _ in range(12)]
    return each(12, lambda n: f"{w.words()} {opening}\n{''.join(reversed(gifts[:n]))}\n")


def countdown_song(w):
    bottles, wall, take = w.words(3), w.words(3), w.words(7)
    verse = f"{{0}} {bottles} {wall}, {{0}} {bottles}.\n{take}, {{1}} {bottles} {wall}.\n\n"
    return each(99, lambda n: verse.format(100 - n, 99 - n))


def chain(w):
    names = [w.words(2).title().replace(" ", "") for _ in range(70)]
    return each(70, lambda n: f"{w.sentence()}{' -> '.join(names[:n])}.\n")


def hanoi(disks, a=1, b=2, c=3):
    move = f"Move disk {disks} from peg {a} to peg {c}\n"
    return hanoi(disks - 1, a, c, b) + move + hanoi(disks - 1, b, a, c) if disks else ""


def sparse_grid(w):
    return each(50, lambda n: str([int(n % 16 == 0 and w.number(9) == 0) for _ in range(50)]) + ",\n")


def unit_test(w):
    return (
        f"def test_{w.words()}_{w.words()}(client):\n"
        f'    response = client.post("/api/v1/orders", json={{"item": "{w.words()}"}})\n'
        "    assert response.status_code == 200\n"
        '    assert response.json()["status"] == "accepted"\n\n\n'
    )


def log_line(w, n):
    return f"2025-03-01 10:{n // 60:02}:{n % 60:02} INFO worker finished the request in {w.number()} ms\n"


def simulation(w):
    rule = w.words(14)
    return each(100, lambda n: f"{rule}\nState: {[0, 0, 1, 0, n, 2, 0, 0, n + 3, 0]}\n")


def trial_division(w):
    before, after = w.words(6), w.words(6)
    return each(60, lambda n: f"{before} {2 * n + 1} {after}{w.stop}")


def fizzbuzz(n):
    return ("Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n)) + "\n"


HEALTHY = {
    "prose": lambda w: w.prose(40_000),
    "eight identical records": lambda w: json.dumps([record(w, 1)] * 8, ensure_ascii=False),
    "eight identical records, indented": lambda w: json.dumps(
        [record(w, 1)] * 8, indent=2, ensure_ascii=False
    ),
    "uniform records": lambda w: json.dumps([record(w, n) for n in range(400)], indent=2, ensure_ascii=False),
    "records that differ in numbers": lambda w: json.dumps([reading(w, n) for n in range(400)], indent=2),
    "records that differ in id": lambda w: each(300, lambda n: f'{{"id": {n}, "status": "pending"}},\n'),
    "inserts": lambda w: each(300, lambda n: f"INSERT INTO stock (id, count) VALUES ({n}, {w.number()});\n"),
    "log": lambda w: each(300, lambda n: log_line(w, n)),
    "unit tests": lambda w: each(80, lambda _: unit_test(w)),
    "assignments": lambda w: each(400, lambda n: f"buffer[{n}] = read_byte(port);\n"),
    "options": lambda w: each(300, lambda n: f'  <option value="{n}">{n}</option>\n'),
    "long shared prefix": lambda w: each(300, lambda _: f"{'/projects/shop/zones/north' * 4}/{w.words(2)}\n"),
    "numbered list": lambda w: each(400, lambda n: f"{n}. {w.words(3)}\n"),
    "numbered results": lambda w: each(300, lambda n: f"{n}. The value is {w.number()}.\n"),
    "checklist": lambda w: each(60, lambda n: f"Test {n}: passed\n"),
    "times table": lambda w: each(900, lambda n: f"{n // 30} x {n % 30} = {n // 30 * (n % 30)}\n"),
    "counting": lambda w: each(5000, lambda n: f"{n}, "),
    "counting by lines": lambda w: each(2000, lambda n: f"{n}.\n"),
    "fizzbuzz": lambda w: each(2000, fizzbuzz),
    "truth table": lambda w: each(256, lambda n: "| " + " | ".join(f"{n:09b}") + " |\n").replace("0", "F"),
    "towers of Hanoi": lambda w: hanoi(10),
    "zeros": lambda w: str([0] * 600),
    "sparse grid": sparse_grid,
    "empty board": lambda w: each(19, lambda _: ". " * 19 + "\n"),
    "emoji board": lambda w: each(20, lambda _: "⬜⬛" * 15 + "\n"),
    "wide table rule": lambda w: "|" + "----------|" * 60 + "\n",
    "hex dump": lambda w: each(128, lambda n: f"{n * 16:08x}  {'00 ' * 16} |................|\n"),
    "dot leaders": lambda w: each(120, lambda n: f"{w.words(2):.<110} {n}\n"),
    "base64": lambda w: base64.b64encode(w.random.randbytes(20_000)).decode(),
    "code drafted four times": lambda w: drafts(w, w.code(90), 4),
    "essay drafted three times": lambda w: drafts(w, w.prose(4000), 3),
    "song with a refrain": song,
    "cumulative song": cumulative_song,
    "countdown song": countdown_song,
    "growing chain": chain,
    "grid of booleans": lambda w: f"{[False] * 12},\n" * 12,
    "array of nulls": lambda w: json.dumps([None] * 200),
    "erased memory": lambda w: ("0xFF, " * 16 + "\n") * 16,
    "blank table": lambda w: "|      |      |      |      |\n" * 25,
    "empty box": lambda w: f"│{' ' * 78}│\n" * 20,
    "switch": lambda w: each(256, lambda n: f"    case {n}:\n        break;\n"),
    "numeric keys": lambda w: each(256, lambda n: f"    {n}: None,\n"),
    "timestamps": lambda w: each(300, lambda n: f"[12:{n // 60:02}:{n % 60:02}] Still waiting\n"),
    "simulation": simulation,
    "trial division": trial_division,
}
