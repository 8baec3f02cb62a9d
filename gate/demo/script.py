"""What the pretend model writes. A request brings it as JSON in `"vllm_xargs": {"script": "..."}`."""

import re
import zlib
from collections.abc import Iterator
from itertools import chain, cycle
from typing import Annotated, Literal

from msgspec import Meta, Struct

Fault = Literal["error", "reset", "stall", "abort", "eof"]

_TOKEN = re.compile(r"</?think>|</?tool_call>| ?[A-Za-z]{1,8}| ?[^\s<]| {2,8}|.", re.DOTALL)


class Script(Struct, frozen=True, forbid_unknown_fields=True):
    """Raw model output, with `<think>` and hermes `<tool_call>` tags."""

    text: str = ""
    loop: str = ""
    """Repeated for ever after `text`. Without it, the model ends its turn."""
    retry: "Script | None" = None
    """Played instead when the request's sampling looks like a retry's."""
    id: str | int | None = None
    """Count attempts instead: each further request with this id goes one `retry` deeper."""
    choices: "tuple[Script, ...]" = ()
    """One script for each of `n` choices."""
    delay_ms: Annotated[float, Meta(ge=0)] = 0
    """The pause for each token."""
    status: Annotated[int, Meta(ge=400, le=599)] | None = None
    """An HTTP error instead of a reply."""
    then: Fault | None = None
    """What goes wrong after `text`."""

    def attempt(self, retries: int) -> "Script":
        """The script after so many retries; the deepest one serves all that follow."""
        return self.retry.attempt(retries - 1) if retries and self.retry else self

    def choice(self, index: int) -> "Script":
        return self.choices[index % len(self.choices)] if self.choices else self

    def tokens(self) -> Iterator[str]:
        return chain(_TOKEN.findall(self.text), cycle(_TOKEN.findall(self.loop)))


def token_id(token: str) -> int:
    return zlib.crc32(token.encode(errors="replace")) % 150_000


def improvise(prompt: str, thinking: bool) -> Script:
    """For a request with no script: a loop that a retry cures, if the prompt has the word "loop"."""

    def reply(thought: str, answer: str) -> Script:
        return Script(f"<think>\n{thought}\n</think>\n\n{answer}" if thinking else answer)

    if not re.search(r"\bloop\b", prompt, re.IGNORECASE):
        return reply("A short greeting will do.", "Hello from the demo engine.")
    start = "A loop from 3 to 17 inclusive, in steps of 2. The values are 3, 5, 7 and so on. "
    return Script(
        text="<think>\n" * thinking + start + "That gives (17 - 3) / 2 = 7 passes.\n\n",
        loop="Wait, both ends count, so it should be 8. But 14 / 2 is 7. Let me check that again.\n\n",
        retry=reply(
            start + "There are 7 steps between the ends, and so 8 values.",
            "It runs 8 times: for 3, 5, 7, 9, 11, 13, 15 and 17.",
        ),
    )
