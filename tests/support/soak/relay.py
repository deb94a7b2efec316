"""A TCP relay on loopback. Cutting it makes the server behind it go away."""

import asyncio
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._target = urlsplit(url)
        self._placeholder = _bound(0)  # It keeps the port ours while nothing listens.
        self._port = self._placeholder.getsockname()[1]
        self.url = self._target._replace(netloc=f"127.0.0.1:{self._port}").geturl()
        self._loop = asyncio.new_event_loop()
        self._server, self._writers, self._is_passing = None, set(), asyncio.Event()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.restore()
        return self

    def __exit__(self, *error):
        self.refuse()
        self._call(self._end_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._placeholder.close()

    def refuse(self):
        """Drop every connection and refuse new ones, as a server does that has died."""
        self._call(self._refuse())

    def fall_silent(self):
        """Hold back every byte, as a broken network does. They arrive late, if the sender still waits."""
        self._loop.call_soon_threadsafe(self._is_passing.clear)

    def restore(self):
        self._call(self._restore())

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _refuse(self):
        if self._server:
            self._server.close()
        self._server = None
        for writer in self._writers:
            writer.transport.abort()

    async def _end_tasks(self):
        self._is_passing.set()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=5)

    async def _restore(self):
        self._is_passing.set()
        self._server = self._server or await asyncio.start_server(self._relay, sock=_bound(self._port))

    async def _relay(self, reader, writer):
        writers = {writer}
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target.port)
            writers.add(far_writer)
            self._writers |= writers
            if self._server:
                await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))
        self._writers -= writers
        for each in writers:
            each.close()

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while piece := await reader.read(1 << 16):
                await self._is_passing.wait()
                writer.write(piece)
                await writer.drain()
        await self._is_passing.wait()
        writer.close()


def _bound(port):
    own = socket.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    own.bind(("127.0.0.1", port))
    return own
