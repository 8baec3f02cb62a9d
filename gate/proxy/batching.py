"""Whether to let the kernel gather the events of a whole reply.

That saves a wake-up for each event. But only the engine's close ends the kernel's last wait, so it costs
a new connection for each request, which is more than a short reply saves.
"""

BREAK_EVEN_EVENTS = 8
_WEIGHT_OF_LATEST = 0.25


class Batching:
    def __init__(self) -> None:
        self._usual_events: dict[tuple[str, ...], float] = {}

    def pays(self, kind: tuple[str, ...]) -> bool:
        return bool(kind) and self._usual_events.get(kind, BREAK_EVEN_EVENTS) >= BREAK_EVEN_EVENTS

    def note(self, kind: tuple[str, ...], events: int) -> None:
        usual = self._usual_events.get(kind, events)
        self._usual_events[kind] = usual + (events - usual) * _WEIGHT_OF_LATEST
