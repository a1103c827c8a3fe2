"""Errors for users: each message names the cause and the next step, and is shown without a traceback."""


class MpiflowError(Exception):
    """The work failed. The command line exits 1."""


class BadInput(MpiflowError, ValueError):
    """The request itself is wrong, so repeating it cannot help. The command line exits 2."""


class NotFound(MpiflowError):
    """The source has nothing under this name."""


class Corrupt(MpiflowError):
    """Data does not match its digest."""


class SourceChanged(MpiflowError):
    """A file was rewritten or removed while it was being read."""


class Obstructed(MpiflowError):
    """The destination cannot take the files, so no other source would help."""
