"""What a generation asks the proxy to do."""

from dataclasses import dataclass

from gate.dialects.call import Parts


@dataclass(frozen=True, slots=True)
class Send:
    """Send this body to the engine."""

    body: Parts
    is_read: bool = False
    """The gate must understand the reply, so it may not be compressed."""
    is_gathered: bool = False
    """Nobody waits for the reply's single events."""
    interval: int = 0
    """The tokens that the gate asks for in each event, if it does."""
    to_client: bytes = b""
    """Goes to the client first: it closes what the last attempt left open."""


@dataclass(frozen=True, slots=True)
class Respond:
    """Give the client this JSON."""

    status: int
    body: bytes


@dataclass(frozen=True, slots=True)
class Finish:
    """End the reply that is being relayed, after these bytes."""

    tail: bytes = b""
    is_broken: bool = False
    """It must not look complete."""


Command = Send | Respond | Finish
