"""Reads and checks a generation request, for any of the four APIs."""

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gate.demo.script import Script, improvise

Flavour = Literal["vllm", "sglang", "generic"]
Api = Literal["chat", "completions", "responses", "messages"]

MODEL = "scripted"
CONTEXT_TOKENS = 65_536

_Count = Annotated[int, Meta(ge=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]

_COMMON = "model stream stream_options temperature top_p user vllm_xargs "
_SAMPLING = "frequency_penalty logit_bias logprobs max_tokens n presence_penalty seed stop "
_TOOLS = "metadata parallel_tool_calls service_tier store tool_choice tools top_logprobs "
_STANDARD_FIELDS: dict[Api, str] = {
    "chat": _COMMON + _SAMPLING + _TOOLS + "max_completion_tokens messages reasoning_effort response_format",
    "completions": _COMMON + _SAMPLING + "best_of echo prompt suffix",
    "responses": _COMMON + _TOOLS + "background include input instructions max_output_tokens reasoning text",
    "messages": _COMMON
    + "max_tokens messages metadata stop_sequences system thinking tool_choice tools top_k",
}


class RefusalError(Exception):
    """An HTTP error to answer with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class StreamOptions(Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class Request(Struct):
    """The fields that the engine acts on. It ignores the rest, as vLLM does."""

    model: str | None = None
    messages: Any = None
    prompt: Any = None
    input: Any = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    stream_interval: _Count | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    max_output_tokens: _Count | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    seed: int | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    tools: list[Any] | None = None
    tool_choice: Any = None
    include_reasoning: bool = True
    return_token_ids: bool | None = False
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    chat_template_kwargs: dict[str, Any] | None = None
    vllm_xargs: dict[str, Any] | None = None

    @property
    def limit(self) -> int:
        return self.max_completion_tokens or self.max_output_tokens or self.max_tokens or CONTEXT_TOKENS

    @property
    def thinking(self) -> bool:
        """Whether the output starts as reasoning."""
        switch = (self.chat_template_kwargs or {}).get("enable_thinking")
        return switch is not False and not self.continue_final_message

    @property
    def calls_tools(self) -> bool:
        return bool(self.tools) and self.tool_choice not in ("none", {"type": "none"})

    @property
    def text(self) -> str:
        return _strings([self.messages, self.prompt, self.input])

    def looks_retried(self, api: Api) -> bool:
        if api == "messages":  # it has no seed and no penalties
            return (self.temperature or 0) >= 0.7
        return self.seed is not None or bool(self.presence_penalty or self.frequency_penalty)

    def script(self) -> Script:
        """From `vllm_xargs`, else from `SCRIPT{...}` in the prompt, else improvised."""
        source = (self.vllm_xargs or {}).get("script")
        if source is None:
            text = self.text
            if "SCRIPT{" not in text:
                return improvise(text, self.thinking)
            source = text[text.rindex("SCRIPT{") :].removeprefix("SCRIPT")
        try:
            return msgspec.convert(json.JSONDecoder().raw_decode(source)[0], Script)
        except (ValueError, TypeError) as error:
            raise RefusalError(400, f"bad script: {error}") from None


def read(body: Any, api: Api, flavour: Flavour) -> Request:
    """Check a parsed body as this flavour of engine would."""
    try:
        request = msgspec.convert(body, Request, strict=False)
    except ValueError as error:
        raise RefusalError(400, f"bad request body: {error}") from None
    if flavour == "generic":
        unknown = body.keys() - _STANDARD_FIELDS[api].split()
        unknown |= (body.get("stream_options") or {}).keys() - {"include_usage"}
        if unknown:
            raise RefusalError(400, f"Unrecognized request argument supplied: {', '.join(sorted(unknown))}")
    if flavour == "sglang" and api == "chat" and request.stream and request.return_token_ids:
        raise RefusalError(400, "return_token_ids is not supported with streaming.")
    if request.stream_options and not request.stream:
        raise RefusalError(400, "Stream options can only be defined when `stream=True`.")
    if flavour == "vllm" and request.continue_final_message and request.add_generation_prompt:
        raise RefusalError(400, "Cannot set both `continue_final_message` and `add_generation_prompt`.")
    if api in ("responses", "messages"):
        request.n = request.stream_interval = None
    if flavour == "sglang":
        request.stream_interval, request.include_reasoning = None, True
    return request


def _strings(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(filter(None, map(_strings, value)))
    return value if isinstance(value, str) else ""
