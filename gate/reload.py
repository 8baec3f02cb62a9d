"""Keeps the config in step with its file. The bytes are polled: a watch misses the kubelet's symlink swap."""

import asyncio
from pathlib import Path

from gate import config
from gate.config import Config, ConfigError, Policy
from gate.telemetry import metrics
from gate.telemetry.log import logger

POLL_SECONDS = 0.25


class LiveConfig:
    """`current` is replaced, never changed, so a running request keeps the one that it began with."""

    def __init__(self, path: Path | None = None, *, fail_open: bool = False) -> None:
        """With `fail_open`, a missing file gives the defaults and a bad one pass-through, not an error."""
        self.path = path
        self.current = Config()
        self.error: str | None = None
        self._applied = self._read()
        try:
            self.current = self._parse(self._applied)
        except ConfigError as error:
            if not fail_open:
                raise
            self.error = str(error)
            if isinstance(self._applied, bytes):
                self.current = Config(Policy(mode="off"))
        self._announce()

    async def follow(self) -> None:
        """Poll for ever."""
        previous = self._applied
        while self.path:
            await asyncio.sleep(POLL_SECONDS)
            source = await asyncio.to_thread(self._read)
            # The same bytes twice: an editor that writes in place shows half a file for a moment.
            if source == previous != self._applied:
                await self._apply(source)
            previous = source

    async def _apply(self, source: bytes | str) -> None:
        self._applied = source
        try:
            self.current, self.error = await asyncio.to_thread(self._parse, source), None
        except ConfigError as error:
            self.error = str(error)
        metrics.CONFIG_RELOADS.labels("rejected" if self.error else "applied").inc()
        self._announce()

    def _read(self) -> bytes | str:
        """The file's bytes, or why there are none."""
        try:
            return config.read(self.path) if self.path else b""
        except ConfigError as error:
            return str(error)

    @staticmethod
    def _parse(source: bytes | str) -> Config:
        if isinstance(source, str):
            raise ConfigError(source)
        return config.parse(source)

    def _announce(self) -> None:
        in_force = {"mode": self.current.default.mode, "digest": self.current.digest}
        metrics.CONFIG_OK.set(self.error is None)
        metrics.CONFIG_INFO.clear()
        metrics.CONFIG_INFO.labels(**in_force).set(1)
        if self.error:
            logger.error("config_rejected", error=self.error, **in_force)
        else:
            logger.info("config_loaded", **in_force)
