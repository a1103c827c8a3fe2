"""Places that mpiflow reads from. Each is imported when it is first needed.

To add a storage source: write a `Source` (base.py) in a module here, and open it below. Give it a location type and a
scheme in locations.py, and allow the scheme in mpiflow/job/uris.py. If it can be mirrored, mirrors/ needs a rule for it
too.
"""

from pathlib import Path
from typing import assert_never

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.locations import HubLocation, Location, S3Location, WebLocation
from mpiflow_initializers.sources.base import FolderFilter, Source


def open_source(location: Location, credentials: Credentials, enter: FolderFilter = lambda _, __: True) -> Source:
    """The origin itself, with no mirror."""
    if isinstance(location, Path):
        from mpiflow_initializers.sources.folder import FolderSource

        return FolderSource(location, enter)
    if isinstance(location, S3Location):
        from mpiflow_initializers.sources.s3 import S3Source

        return S3Source(location, credentials)
    if isinstance(location, HubLocation):
        from mpiflow_initializers.sources.hub import HubSource

        return HubSource.at_origin(location, credentials)
    if isinstance(location, WebLocation):
        from mpiflow_initializers.sources.url import UrlSource

        return UrlSource.at_origin(location.url, credentials)
    assert_never(location)
