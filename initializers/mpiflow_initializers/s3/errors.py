"""S3's error responses."""

from mpiflow_initializers.errors import MpiflowError


class Refused(MpiflowError):
    """The store answered with an error. `s3_code` and `reason` are its Code and Message."""

    code = "store-refused"

    def __init__(self, message: str, status: int = 0, s3_code: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.status, self.s3_code, self.reason = status, s3_code, reason


class PreconditionFailed(MpiflowError):
    """A conditional write found another version. If it was `retried`, that may be what its first try wrote."""

    code = "conflict"

    def __init__(self, key: str) -> None:
        super().__init__(f"{key} was changed by another writer.")
        self.retried = False


def is_unsupported(status: int, code: str) -> bool:
    """Whether some store uses this error to reject a header that it does not know."""
    return status == 501 or (status == 400 and code not in ("ExpiredToken", "InvalidToken", "InvalidBucketName"))
