"""`python -m mpiflow.backends.recovery TASK [SOCKET]`, where TASK is the attempt's `resume` task, or empty.

It answers each line of JSON on its input with one on its output. With a socket it is the launcher's sidecar, and
starts such a process for each connection.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress


def answer_questions(task: str, *, local: bool) -> None:
    from mpiflow.backends.recovery import answers

    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        for line in sys.stdin:
            print(json.dumps(answers.answer(json.loads(line), task, local=local)), file=replies, flush=True)


def serve(task: str, path: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        os.umask(0o002)  # Runs with different UIDs share a workspace through their group.
        while True:
            with server.accept()[0] as connection:
                if not os.fork():
                    os.dup2(connection.fileno(), 0)
                    os.dup2(connection.fileno(), 1)
                    return answer_questions(task, local=False)


if __name__ == "__main__":
    if sys.argv[2:]:
        serve(sys.argv[1], sys.argv[2])
    else:
        answer_questions(sys.argv[1], local=True)
