"""Finds out which engine is upstream."""

import asyncio
import time
from typing import Any

import orjson
from aiohttp import hdrs
from multidict import CIMultiDictProxy

from gate.dialects.call import EngineKind
from gate.proxy.upstream import FAILURES, Upstream
from gate.telemetry.log import logger

UNKNOWN_NOTE = (
    "the upstream is not known to be self-hosted, and vendors bill aborted attempts: enforce applies only "
    "to the models named under `models`. If it is your own engine, pass --engine"
)
UNASKED_NOTE = (
    "the first request in enforce mode asks the upstream what it is. Unless it is vLLM, SGLang or "
    "llama.cpp, enforce then applies only to the models named under `models`"
)
PROBE_SECONDS = 2
RECHECK_SECONDS = 60
MAX_LIST_BYTES = 1 << 20

_OWNERS: dict[str, EngineKind] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
_CREDENTIALS = (hdrs.AUTHORIZATION, "X-Api-Key")


class Engine:
    def __init__(self, upstream: Upstream, kind: EngineKind | None) -> None:
        self.kind = kind
        """None for what may be a vendor or a gateway."""
        self.context_tokens: dict[str, int] = {}
        self._upstream = upstream
        self._lock = asyncio.Lock()
        self._probed_at = -float("inf")
        self._has_warned = False

    @property
    def note(self) -> str | None:
        """What an operator should know about the reach of enforce mode."""
        if self.kind:
            return None
        return UNKNOWN_NOTE if self._has_warned else UNASKED_NOTE

    async def learn(self, caller: CIMultiDictProxy[str]) -> None:
        """Read `/v1/models` with this caller's credentials, which are not kept."""
        asked_at = time.monotonic()
        async with self._lock:
            if asked_at - self._probed_at < RECHECK_SECONDS or time.monotonic() - asked_at > PROBE_SECONDS:
                return
            models = await self._list({name: caller[name] for name in _CREDENTIALS if name in caller})
            if models is None:
                return
            self._probed_at = time.monotonic()
        owners = {_OWNERS.get(str(model.get("owned_by"))) for model in models}
        self.kind = self.kind or (owners.pop() if len(owners) == 1 else None)
        lengths = {str(model.get("id")): model.get("max_model_len") for model in models}
        self.context_tokens = {name: tokens for name, tokens in lengths.items() if isinstance(tokens, int)}
        if self.kind is None and not self._has_warned:
            self._has_warned = True
            logger.warning("engine_unknown", message=UNKNOWN_NOTE)

    async def _list(self, headers: dict[str, str]) -> list[dict[str, Any]] | None:
        """None where another try may do better: the engine is starting, or this caller has no key."""
        url, body = self._upstream.url_of("/v1/models"), bytearray()
        try:
            async with (
                asyncio.timeout(PROBE_SECONDS),
                self._upstream.session.get(url, headers=headers, allow_redirects=False) as response,
            ):
                if response.status in (401, 403, 503):
                    return None
                while len(body) <= MAX_LIST_BYTES and (data := await response.content.readany()):
                    body += data
            return [model for model in orjson.loads(body)["data"] if isinstance(model, dict)]
        except (TimeoutError, ValueError, LookupError, TypeError):
            return []
        except FAILURES:
            return None
