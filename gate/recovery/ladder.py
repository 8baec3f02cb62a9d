"""How a retry samples differently from the request that looped."""

import hashlib
import secrets

import msgspec

from gate.config import Retry
from gate.dialects import Dialect
from gate.dialects.call import Call


def sampling(dialect: Dialect, call: Call, retry: Retry, number: int, *, continues: bool) -> dict[str, float]:
    """The settings for retry `number`, from 1."""
    rung = retry.ladder[min(number, len(retry.ladder)) - 1]
    settings: dict[str, float] = {"seed": _seed(call, number)}
    for key, value in msgspec.structs.asdict(rung).items():
        if value is not None:
            asked = call.number(key) or value
            settings[key] = min(value, asked) if key == "top_p" else max(value, asked)
    if number == 1 and call.number("temperature") is None:
        settings.pop("temperature", None)  # the model's own default may well be higher
    if continues:
        settings.pop("top_p", None)  # in mid-loop, every way out is an unlikely token
    known = dialect.sampling_fields(call)
    return {key: value for key, value in settings.items() if key in known}


def _seed(call: Call, number: int) -> int:
    """Derived from the client's, so that a seeded request stays reproducible."""
    seed = call.number("seed")
    if seed is None or seed == -1:
        return secrets.randbits(31)
    return int.from_bytes(hashlib.sha256(f"{seed}/{number}".encode()).digest()[:4]) >> 1
