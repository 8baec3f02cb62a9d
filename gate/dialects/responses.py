"""`/v1/responses`."""

from typing import Any

from gate.dialects.base import Dialect, Json, Reading, Reply, error_status, hides_reasoning
from gate.dialects.call import Call
from gate.dialects.responses_reply import CALL_TEXT, ENDINGS, ResponsesReply, text_parts

_CHANNELS = {
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.output_text.delta": "answer",
    "response.function_call_arguments.delta": "tool",
    "response.custom_tool_call_input.delta": "tool",
}
_CLIENT_SIDE_TOOLS = ("function", "custom", "namespace")


class Responses(Dialect):
    name = "responses"
    reply = ResponsesReply
    limit_fields = ("max_output_tokens",)
    errors_break_streams = True

    def read(self, event: Json, reading: Reading) -> None:
        kind = event.get("type")
        if kind in _CHANNELS:
            if event["delta"]:
                reading.pieces.append((0, _CHANNELS[kind], event["delta"]))
        elif kind == "response.output_item.added":
            _read_item(event["item"], reading)
        elif kind in ENDINGS:
            _read_end(event["response"], reading)
        elif kind == "error" or event.get("error"):
            error = event.get("error") or {key: event.get(key) for key in ("message", "param", "code")}
            reading.error = error_status(error), {"error": error}

    def read_whole(self, body: Json) -> Reading:
        reading = Reading()
        for item in body.get("output") or ():
            _read_item(item, reading)
        _read_end(body, reading)
        return reading

    def messages(self, call: Call) -> list[Any]:
        items = call.get("input")
        messages = [{"role": "system", "content": call.get("instructions")}]
        if not isinstance(items, list):
            return [*messages, {"role": "user", "content": items}]
        for item in items:
            is_result = "output" in item
            messages.append({"role": "tool", "content": item["output"]} if is_result else item)
        return messages

    def sampling_fields(self, call: Call) -> tuple[str, ...]:
        common = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
        own = {
            "vllm": ("seed", "repetition_penalty"),
            "sglang": ("repetition_penalty",),
            "llama.cpp": ("seed",),
        }
        return (*common, *own[call.engine]) if call.engine in own else ("temperature",)

    def obstacle(self, call: Call) -> str | None:
        tools = (call.get("tools") if call.is_list("tools") else None) or ()
        if call.uses("background", "conversation") or any(
            not isinstance(tool, dict) or tool.get("type") not in _CLIENT_SIDE_TOOLS for tool in tools
        ):
            return "side_effects"
        has_logprobs = call.uses("top_logprobs") or "logprobs" in str(call.get("include"))
        if not call.stream and (has_logprobs or call.uses("stream_options", "enable_response_messages")):
            return "not_convertible"
        return super().obstacle(call)

    def additions(self, call: Call, *, may_be_cut: bool) -> Json:
        added = super().additions(call, may_be_cut=may_be_cut)
        if hides_reasoning(call) and not call.uses("top_logprobs", "include"):
            added["include_reasoning"] = True
        return added

    def retry_ids(self, call: Call, first: Reply | None, number: int) -> Json:
        if call.engine == "vllm" and isinstance(first, ResponsesReply) and first.id:
            # vLLM then stores the retry under the id that the client knows.
            return {"request_id": first.id}
        return super().retry_ids(call, first, number)


def _read_item(item: Json, reading: Reading) -> None:
    if key := CALL_TEXT.get(item.get("type", "")):
        reading.call(0, item.get("name"), item.get(key))
    else:
        reading.pieces += [(0, channel, part["text"]) for channel, part in text_parts(item) if part["text"]]


def _read_end(response: Json, reading: Reading) -> None:
    usage = response.get("usage") or {}
    reading.finish = response.get("status") or "completed"
    reading.capped = reading.finish == "incomplete"
    is_empty = reading.finish == "completed" and not response.get("output")
    reading.aborted = is_empty or reading.finish in ("failed", "cancelled")
    reading.input_tokens, reading.output_tokens = usage.get("input_tokens"), usage.get("output_tokens")
