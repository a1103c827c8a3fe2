"""The download helper's server and its client, over loopback."""

import os
import socket
import threading
from contextlib import contextmanager

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError, SourceChanged
from mpiflow_initializers.results.base import Place, Wanted
from mpiflow_initializers.results.folder import fill
from mpiflow_initializers.results.lookup import open_results
from mpiflow_initializers.results.remote import RemoteResults
from mpiflow_initializers.results.server import Server, token_hash
from support.downloads import content
from support.folders import write

MODEL = {"weights": os.urandom(3 << 20), "empty": b"", **{f"vocab/{number} é?": b"%d" % number for number in range(40)}}


class Cut(socket.socket):
    """Breaks after a mebibyte."""

    received = 0

    def recv_into(self, buffer):
        if self.received > 1 << 20:
            raise ConnectionResetError
        self.received += (size := super().recv_into(buffer))
        return size


@contextmanager
def served(folder, token="sesame", kind=socket.socket):
    """The server ends by itself, once the client has left."""
    place = Place(str(write(folder / "output", MODEL).parent), in_store=False)
    server = Server(open_results(place, Wanted("model"), Credentials()), token_hash("sesame"), port=0)
    (thread := threading.Thread(target=server.serve_until_idle, args=(1.5,), daemon=True)).start()

    def dial():
        (connection := kind()).connect(server.server_address)
        return connection

    with RemoteResults(dial, token, keep_alive=0.1) as results:
        yield results
    thread.join(30)
    assert not thread.is_alive()


def test_a_download_outlasts_connections_that_keep_breaking(tmp_path):
    with served(tmp_path, kind=Cut) as results:
        _, transferred = fill(tmp_path / "dest", results, results.find().files, "uri", "the model", replace=False)

    assert content(tmp_path / "dest") == MODEL
    assert transferred == sum(map(len, MODEL.values()))


def test_another_token_gets_nothing(tmp_path):
    with served(tmp_path, token=token_hash("sesame")) as results, pytest.raises(MpiflowError, match="another download"):
        results.find()


def test_a_file_that_goes_during_the_download_is_named(tmp_path):
    with served(tmp_path) as results:
        listed = results.find().files
        (tmp_path / "output/weights").unlink()
        with pytest.raises(SourceChanged, match="weights was removed"):
            fill(tmp_path / "dest", results, listed, "uri", "the model", replace=False)
    assert content(tmp_path / "dest") == {}
