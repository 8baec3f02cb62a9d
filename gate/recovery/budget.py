"""What all requests of the process share: memory for kept bytes, and slots for retries."""

from dataclasses import dataclass

MAX_KEPT_BYTES = 256 << 20
MAX_BYTES_PER_REQUEST = 128 << 20
"""For its body and what is kept of its reply."""
_SPARE_SHARE = 0.75


@dataclass(slots=True)
class Budget:
    limit: int = MAX_KEPT_BYTES
    kept_bytes: int = 0
    retries: int = 0


class Lease:
    """One request's share of the budget."""

    __slots__ = ("_budget", "_has_slot", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0
        self._has_slot = False

    def keep(self, size: int) -> bool:
        """Account for `size` more bytes, if there is room. A negative size gives bytes back."""
        budget = self._budget
        if size > 0 and (self.size + size > MAX_BYTES_PER_REQUEST or budget.kept_bytes + size > budget.limit):
            return False
        self.size += size
        budget.kept_bytes += size
        return True

    def keep_if_spare(self, size: int) -> bool:
        """New bodies and prompts' token ids leave room for the replies that are running."""
        return self._budget.kept_bytes + size <= self._budget.limit * _SPARE_SHARE and self.keep(size)

    def take_retry_slot(self, max_concurrent: int) -> bool:
        if not self._has_slot and self._budget.retries < max_concurrent:
            self._budget.retries += 1
            self._has_slot = True
        return self._has_slot

    def free_retry_slot(self) -> None:
        self._budget.retries -= self._has_slot
        self._has_slot = False

    def release(self) -> None:
        self.keep(-self.size)
