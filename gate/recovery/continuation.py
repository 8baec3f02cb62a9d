"""The text that a retry goes on from."""

HELD_BY_CHARS = 400
"""More of a short loop than this reaches the client only if its hold ran out."""


def prefix(answer: str, period: int, *, is_first: bool) -> str:
    """The delivered answer, or the same with its surplus laps taken out, which ends in the same words.

    Laps in the prompt draw the model back in, and no penalty sees them there. They stay for the first try
    if they are few, in case they were meant.
    """
    lap, end = answer[-period:], len(answer)
    while period and answer.endswith(lap, 0, end - period) and end >= 2 * period:
        end -= period
    return answer if is_first and len(answer) - end <= max(HELD_BY_CHARS, 2 * period) else answer[:end]
