"""How each API writes a reply, in the shapes of vLLM 0.36."""

from gate.demo.apis.completions import Chat, Completions
from gate.demo.apis.messages import Messages
from gate.demo.apis.reply import Reply
from gate.demo.apis.responses import Responses

BY_PATH: dict[str, type[Reply]] = {
    "/v1/chat/completions": Chat,
    "/v1/completions": Completions,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}
