"""What the writers of all four APIs have in common."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from secrets import token_hex
from typing import Any, ClassVar

from gate.demo.generation import Generation
from gate.demo.parsers import Piece
from gate.demo.request import MODEL, Api, Flavour, Request

Json = dict[str, Any]
Events = Iterator[Json | str]

SERVER_ERROR = "Internal server error"
_ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 503: "ServiceUnavailableError"}


class Reply(ABC):
    """One reply. A stream is `opening`, any number of `progress`, and `closing` or `failure`."""

    api: ClassVar[Api]
    id_prefix: ClassVar[str]

    def __init__(self, request: Request, flavour: Flavour, choices: list[Generation]) -> None:
        self.request = request
        self.flavour = flavour
        self.choices = choices
        self.id = self.id_prefix + token_hex(8)
        self.created = int(time.time())
        self.model = request.model or MODEL
        self.prompt_tokens = len(request.text) // 4 + 1

    @classmethod
    def error(cls, status: int, message: str, flavour: Flavour) -> Json:
        """The body of an HTTP error."""
        kind = _ERROR_TYPES.get(status, "InternalServerError")
        error = {"message": message, "type": kind, "param": None, "code": status}
        return {"object": "error", **error} if flavour == "sglang" else {"error": error}

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def opening(self) -> Events: ...

    @abstractmethod
    def progress(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Events: ...

    @abstractmethod
    def closing(self) -> Events: ...

    @abstractmethod
    def failure(self) -> Events:
        """The events for an error after the 200. With none, the connection breaks."""


def call_id() -> str:
    return f"chatcmpl-tool-{token_hex(8)}"


def encode(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def frame(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + encode(event) + b"\n\n"
