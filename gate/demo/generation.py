"""Plays one choice's script, token by token. It knows no API and no socket."""

from gate.demo.parsers import Message, Piece, StreamParser, parse
from gate.demo.request import Request
from gate.demo.script import Script, token_id


class Generation:
    def __init__(self, index: int, script: Script, request: Request, parsed: bool) -> None:
        self.index = index
        self.script = script
        self.tokens: list[str] = []
        self.reasoning_tokens = 0
        self.finish: str | None = None
        """`stop`, `length`, or the script's fault."""
        self._request = request
        self._source = script.tokens()
        self._thinking, self._tools = parsed and request.thinking, parsed and request.calls_tools
        self.parser = StreamParser(self._thinking, self._tools)
        self._pieces: list[Piece] = []
        self._sent = 0

    def step(self) -> None:
        """Generate one token. The end of a turn is a token too, with no text."""
        token = next(self._source, "")
        if not token and self.script.then:
            self.finish = self.script.then
            return
        self.tokens.append(token)
        if not token:
            self.finish = "stop"
            return
        if len(self.tokens) >= self._request.limit:
            self.finish = "length"
        if piece := self.parser.feed(token):
            self.reasoning_tokens += piece.kind == "reasoning"
            if piece.kind != "reasoning" or self._request.include_reasoning:
                self._pieces.append(piece)

    @property
    def due(self) -> bool:
        """Whether a stream reports now: at the first token, at each interval, and at the end."""
        waiting = len(self.tokens) - self._sent
        return bool(self.finish) or not self._sent or waiting >= (self._request.stream_interval or 1)

    def take(self) -> tuple[list[Piece], list[int]]:
        """The pieces and the token ids since the last call."""
        pieces, ids = self._pieces, self.ids(self._sent)
        self._pieces, self._sent = [], len(self.tokens)
        return pieces, ids

    def ids(self, start: int = 0) -> list[int]:
        return [token_id(token) for token in self.tokens[start:]]

    def message(self) -> Message:
        message = parse("".join(self.tokens), self._thinking, self._tools)
        return message if self._request.include_reasoning else message._replace(reasoning=None)
