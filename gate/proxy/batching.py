"""Whether to let the kernel gather the events of a whole reply.

That saves a wake-up for each event. But only the engine's close ends the kernel's last wait, so it costs
a new connection for each request, which is more than a short reply saves. A wrong guess costs far more on
a long reply than on a short one, so the guess rises at once and falls slowly.
"""

BREAK_EVEN_EVENTS = 8
_FIRST_GUESS = 32
_DECAY = 0.98


class Batching:
    def __init__(self) -> None:
        self._expected_events: dict[tuple[str, ...], float] = {}

    def pays(self, kind: tuple[str, ...]) -> bool:
        return bool(kind) and self._expected_events.get(kind, _FIRST_GUESS) >= BREAK_EVEN_EVENTS

    def note(self, kind: tuple[str, ...], events: int) -> None:
        self._expected_events[kind] = max(events, self._expected_events.get(kind, _FIRST_GUESS) * _DECAY)
