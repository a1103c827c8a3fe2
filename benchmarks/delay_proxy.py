"""A TCP proxy on loopback that adds a delay to each round trip, caps nothing, and counts what passes."""

import asyncio
import ctypes
import multiprocessing
import socket
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit


class _Counter(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_int64), ("connections", ctypes.c_int64)]


@dataclass
class Proxy:
    endpoint: str
    counter: _Counter

    @property
    def connections(self):
        """How many clients have connected."""
        return self.counter.connections

    @property
    def bytes(self):
        """In both directions, headers included."""
        return self.counter.bytes


class _Side(asyncio.Protocol):
    def __init__(self, counter, delay, peer=None):
        self.counter, self.delay, self.peer = counter, delay, peer
        self.queue = deque()

    def connection_made(self, transport):
        self.transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data):
        self.counter.bytes += len(data)
        if self.delay:
            self.queue.append(data)
            asyncio.get_running_loop().call_later(self.delay, self.deliver)
        else:
            self.peer.transport.write(data)

    def deliver(self):
        data = self.queue.popleft()
        if not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def pause_writing(self):
        self.peer.transport.pause_reading()

    def resume_writing(self):
        self.peer.transport.resume_reading()

    def connection_lost(self, error):
        if self.peer:
            asyncio.get_running_loop().call_later(self.delay, self.peer.transport.close)


async def _serve(listener, upstream, delay, counter):
    loop, connecting = asyncio.get_running_loop(), set()

    class Client(_Side):
        def connection_made(self, transport):
            super().connection_made(transport)
            counter.connections += 1
            transport.pause_reading()
            connecting.add(task := loop.create_task(self.connect()))
            task.add_done_callback(connecting.discard)

        async def connect(self):
            _, self.peer = await loop.create_connection(lambda: _Side(counter, 0, self), *upstream)
            self.transport.resume_reading()

    server = await loop.create_server(lambda: Client(counter, delay), sock=listener, backlog=1024)
    await server.serve_forever()


def _run(*arguments):
    asyncio.run(_serve(*arguments))


@contextmanager
def delayed(endpoint, seconds):
    target, context = urlsplit(endpoint), multiprocessing.get_context("spawn")
    counter = context.RawValue(_Counter)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = context.Process(target=_run, args=(listener, (target.hostname, target.port), seconds, counter))
        process.start()
        try:
            yield Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}", counter)
        finally:
            process.kill()
            process.join()
