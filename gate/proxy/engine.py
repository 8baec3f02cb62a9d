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
MAX_PROBES = 64
MAX_LIST_BYTES = 1 << 20

_OWNERS: dict[str, EngineKind] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
_CREDENTIALS = (hdrs.AUTHORIZATION, "X-Api-Key")


class Engine:
    def __init__(self, upstream: Upstream, kind: EngineKind | None) -> None:
        self.kind = kind
        """None for what may be a vendor or a gateway."""
        self.context_tokens: dict[str, int] = {}
        self.keeps_interval = True
        """Whether it puts many tokens in an event when asked. Older releases ignore `stream_interval`."""
        self._upstream = upstream
        self._probes: dict[int, asyncio.Task[None]] = {}
        """By the hash of their credentials. One that was refused stays for a while, and is not repeated."""
        self._answered_at: float | None = None

    @property
    def note(self) -> str | None:
        """What an operator should know about the reach of enforce mode."""
        if self.kind:
            return None
        return UNKNOWN_NOTE if self._answered_at else UNASKED_NOTE

    async def learn(self, caller: CIMultiDictProxy[str]) -> None:
        """Read `/v1/models` with this caller's credentials. Once it has answered, nobody waits again."""
        if self._answered_at and time.monotonic() - self._answered_at < RECHECK_SECONDS:
            return
        credentials = {name: caller[name] for name in _CREDENTIALS if name in caller}
        key = hash(tuple(credentials.items()))
        if key not in self._probes and len(self._probes) < MAX_PROBES:
            self._probes[key] = asyncio.create_task(self._probe(key, credentials))
        if not self._answered_at and (probe := self._probes.get(key)):
            await asyncio.shield(probe)

    async def _probe(self, key: int, credentials: dict[str, str]) -> None:
        try:
            models = await self._list(credentials)
        except FAILURES:  # it is starting, and the next request may find it up
            del self._probes[key]
            return
        asyncio.get_running_loop().call_later(RECHECK_SECONDS, self._probes.pop, key)
        if models is None:
            return
        has_answered, self._answered_at = self._answered_at, time.monotonic()
        owners = {_OWNERS.get(str(model.get("owned_by"))) for model in models}
        self.kind = self.kind or (owners.pop() if len(owners) == 1 else None)
        lengths = {str(model.get("id")): model.get("max_model_len") for model in models}
        self.context_tokens = {name: tokens for name, tokens in lengths.items() if isinstance(tokens, int)}
        if self.kind is None and not has_answered:
            logger.warning("engine_unknown", message=UNKNOWN_NOTE)

    async def _list(self, headers: dict[str, str]) -> list[dict[str, Any]] | None:
        """None if this caller may not ask."""
        url, body = self._upstream.url_of("/v1/models"), bytearray()
        try:
            async with (
                asyncio.timeout(PROBE_SECONDS),
                self._upstream.session.get(
                    url, headers=headers, allow_redirects=False, middlewares=()
                ) as response,
            ):
                if response.status in (401, 403):
                    return None
                if response.status == 503:
                    response.raise_for_status()
                while len(body) <= MAX_LIST_BYTES and (data := await response.content.readany()):
                    body += data
            return [model for model in orjson.loads(body)["data"] if isinstance(model, dict)]
        except (TimeoutError, ValueError, LookupError, TypeError):
            return []
