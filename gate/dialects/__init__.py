"""The four generation APIs: how to read their replies, ask again, and end a reply. No sockets, no policy."""

from gate.dialects.base import Dialect, Reading
from gate.dialects.chat import Chat, Completions
from gate.dialects.messages import Messages
from gate.dialects.responses import Responses

__all__ = ["DIALECTS", "Dialect", "Reading"]

DIALECTS: dict[str, Dialect] = {
    "/v1/chat/completions": Chat(),
    "/v1/completions": Completions(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
}
