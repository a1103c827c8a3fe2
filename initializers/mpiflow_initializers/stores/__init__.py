"""Places that mpiflow writes to: a folder, or a prefix in S3."""

from pathlib import Path

from mpiflow_initializers import locations
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.stores.base import ABSENT, Blob, Changed, Item, Store
from mpiflow_initializers.stores.folder import FolderStore

__all__ = ["ABSENT", "Blob", "Changed", "Item", "Store", "open_store"]


def open_store(uri: str | Path, credentials: Credentials | None = None) -> Store:
    """The store rooted at `uri`. Nothing is contacted or created yet."""
    credentials = credentials or Credentials()
    location = locations.parse(uri, credentials)
    if isinstance(location, Path):
        return FolderStore(location)
    if isinstance(location, locations.S3Location):
        from mpiflow_initializers.s3.bucket import Bucket
        from mpiflow_initializers.stores.s3 import S3Store

        return S3Store(Bucket(location.bucket, credentials), location.key)
    raise BadInput(f"{location} cannot be written to. Use s3://bucket/prefix or a folder.")
