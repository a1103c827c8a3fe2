"""Runs a server's program for as long as a test needs it."""

import subprocess
from contextlib import contextmanager

import urllib3

from support.waiting import until


@contextmanager
def serving(command, ready_url, log):
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file)

    def ready():
        assert process.poll() is None, log.read_text()
        try:
            return urllib3.request("GET", ready_url, retries=False, timeout=30).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    try:
        until(ready, f"{command[0]} to start")
        yield process
    finally:
        process.kill()
        process.wait()
