"""A TCP relay that pauses or drops the connections to a store."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Gate:
    """A relay on the loopback that holds all requests once `allowed` bytes have passed, until it is opened."""

    def __init__(self, endpoint, allowed, port=0):
        self.passed, self.holding, self.opened = 0, threading.Event(), threading.Event()
        self._allowed, self._upstream = allowed, ("127.0.0.1", urlsplit(endpoint).port)
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port, self._clients = self._listener.getsockname()[1], []
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.opened.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for client in self._clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._upstream)
                self._clients.append(client)
                threading.Thread(target=self._relay, args=(client, server, True), daemon=True).start()
                threading.Thread(target=self._relay, args=(server, client, False), daemon=True).start()

    def _relay(self, source, target, counted):
        with source, suppress(OSError):
            while data := source.recv(65536):
                self.passed += len(data) * counted
                if counted and self.passed > self._allowed:
                    self.holding.set()
                    self.opened.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
