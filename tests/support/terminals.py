"""A program in a terminal of its own, and what a user expects of `mpiflow exec` in one."""

import fcntl
import os
import pty
import select
import subprocess
import sys
import termios
from contextlib import closing

from support.waiting import until

_IN_THE_FOREGROUND = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, command, env=None):
        self._keyboard, self._device = pty.openpty()
        self._screen = b""
        self.resize(31, 97)
        self.first_modes = self.modes()
        wrapped = [sys.executable, "-c", _IN_THE_FOREGROUND, *command]
        self.process = subprocess.Popen(wrapped, stdin=self._device, env=env)
        fcntl.fcntl(self._keyboard, fcntl.F_SETFL, os.O_NONBLOCK)

    def modes(self):
        return termios.tcgetattr(self._keyboard)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._device, (rows, columns))

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        """Waits for the text, and forgets the screen up to its end."""

        def shown():
            while select.select([self._keyboard], [], [], 0)[0]:
                self._screen += os.read(self._keyboard, 1 << 16)
            assert text.encode() in self._screen or self.process.poll() is None, self._screen
            return text.encode() in self._screen

        until(shown, f"{text!r} on the screen")
        self._screen = self._screen.partition(text.encode())[2]

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._device)


def assert_an_interactive_shell(command, env=None):
    """Each answer differs from the keys that ask for it, which the terminal echoes."""
    with closing(Terminal(command, env)) as terminal:
        terminal.type("echo ${BASH_VERSION:+is}-bash $(stty size)\n")
        terminal.expect("is-bash 31 97")
        terminal.resize(40, 120)
        terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re''sized\n")
        terminal.expect("resized")
        terminal.type("sh -c 'echo a\"\"sleep; exec sleep 600'\n")
        terminal.expect("asleep")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo ended-$?\n")
        terminal.expect("ended-130")
        terminal.type("exit 7\n")

        assert terminal.process.wait(120) == 7
        assert terminal.modes() == terminal.first_modes
