"""Agents talk only to their own run's agents."""

import asyncio
import socket

import pytest

from mpiflow.agent.link import Link

LAUNCHER = b"key", "launcher", "worker 0"
WORKER = b"key", "worker 0", "launcher"


def on_both_ends(talk):
    async def main():
        near, far = [Link(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]
        try:
            return await talk(near, far)
        finally:
            near.close()
            far.close()

    return asyncio.run(main())


def test_agents_with_one_key_exchange_messages_and_lines_in_order_until_one_closes():
    lines = b"not utf-8 \xff\n" * 100_000

    async def talk(launcher, worker):
        await asyncio.gather(launcher.authenticate(*LAUNCHER), worker.authenticate(*WORKER))
        worker.send_lines(0, lines)
        worker.send("ping")
        worker.send("say", text="naïve\n")
        received = [await launcher.receive(), await launcher.receive()]
        worker.close()
        return [*received, await launcher.receive()]

    assert on_both_ends(talk) == [
        {"kind": "lines", "rank": 0, "lines": lines},
        {"kind": "say", "text": "naïve\n"},
        None,
    ]


@pytest.mark.parametrize(
    "other",
    [(b"another run's key", *WORKER[1:]), (b"key", "worker 1", "launcher"), LAUNCHER],
    ids=["wrong key", "wrong worker", "wrong role"],
)
def test_the_launcher_refuses_any_other_peer(other):
    async def talk(launcher, peer):
        return await asyncio.gather(launcher.authenticate(*LAUNCHER), peer.authenticate(*other), return_exceptions=True)

    error, _ = on_both_ends(talk)

    assert (type(error), str(error)) == (PermissionError, "it is not this run's worker 0")


def test_a_peer_that_closes_before_its_proof_is_an_error_that_can_be_retried():
    async def talk(launcher, peer):
        peer.close()
        await launcher.authenticate(*LAUNCHER)

    with pytest.raises(ConnectionError):
        on_both_ends(talk)
