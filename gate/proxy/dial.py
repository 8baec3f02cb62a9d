"""Opens connections to the engine."""

import asyncio
import contextlib
import socket
import ssl
import sys
from collections.abc import Callable
from ipaddress import ip_address

from yarl import URL

from gate.proxy.connection import Connection

CONNECT_SECONDS = 10


class Dialer:
    def __init__(self, url: URL) -> None:
        self._address = host, _ = url.raw_host or "", url.port or 0
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self.is_local = not self._tls and (host == "localhost" or _is_loopback(host))
        self._may_hurry = self.is_local and host != "localhost" and sys.platform == "linux"

    async def dial(self, factory: Callable[[], Connection]) -> Connection:
        """Raises `OSError`."""
        loop = asyncio.get_running_loop()
        if self._may_hurry and (connected := self._connect_at_once()):
            return (await loop.create_connection(factory, sock=connected))[1]
        async with asyncio.timeout(CONNECT_SECONDS):
            transport, connection = await loop.create_connection(factory, *self._address, ssl=self._tls)
        if self._tls:
            # When the engine hangs up, uvloop drops what it has read but not yet decrypted. So while
            # a slow client holds up the reply, nothing may be read ahead.
            transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]
        return connection

    def _connect_at_once(self) -> socket.socket | None:
        """On loopback the handshake is over when `connect` returns, unless the engine is down or swamped."""
        family = socket.AF_INET6 if ":" in self._address[0] else socket.AF_INET
        sock = socket.socket(family, proto=socket.IPPROTO_TCP)
        with contextlib.suppress(OSError):
            sock.setblocking(False)
            # BBR, where it is the default, would pace a large body out by timers.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            sock.connect_ex(self._address)
            sock.getpeername()  # raises unless it is connected
            return sock
        sock.close()
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
