"""A mirror as a source. Its listing carries the origin's URI."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from urllib.parse import quote

from mpiflow_initializers import files, locations, manifest
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError, NotFound
from mpiflow_initializers.locations import COMMIT, HubLocation, Location
from mpiflow_initializers.mirrors.config import Mirrors, Target
from mpiflow_initializers.sources import open_source
from mpiflow_initializers.sources.base import Body, Listing, RemoteFile, Source, Span
from mpiflow_initializers.stores import Store, open_store


def reference_name(location: HubLocation) -> str:
    """The file in a mirror that says which commit a branch or a tag was at."""
    return f"{location.repository}/{files.OURS}/refs/{quote(location.revision, safe='')}.json"


def open_mirror(location: Location, target: Target, rest: str, mirrors: Mirrors, given: Credentials) -> Source:
    credentials = target.credentials(given)
    if not target.is_server:
        store = open_store(target.url, credentials)
        if isinstance(location, HubLocation):
            return _open_repository(location, store, credentials)
        return _open_copy(location, store, rest.strip("/"), credentials)
    token = given.get(target.token_env) if target.token_env else None
    if not isinstance(location, HubLocation):
        from mpiflow_initializers.sources import url

        source = url.UrlSource(f"{target.url}/{rest}".rstrip("/"), token, credentials, mirrors.allows)
        return _MirrorSource(source, lambda listing: replace(listing, uri=str(location)))
    from mpiflow_initializers.sources import hub

    if not target.token_env and locations.host_of(target.url) == locations.host_of(locations.hub_endpoint(given)):
        return hub.HubSource(location, target.url, hub.origin_token(given), credentials, mirrors.allows)
    return hub.HubSource(
        location, target.url, lambda: token, credentials, mirrors.allows, target.token_env or "its `token_env`"
    )


class _MirrorSource(Source):
    def __init__(self, source: Source, rename: Callable[[Listing], Listing]) -> None:
        self._source, self._rename = source, rename

    def listing(self) -> Listing:
        return self._rename(self._source.listing())

    def read(self, file: RemoteFile, span: Span | None) -> AbstractContextManager[Body]:
        return self._source.read(file, span)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return self._source.check(file, exact)

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        return self._source.read_many(files)


def _open_contents(store: Store, credentials: Credentials) -> Source:
    return open_source(locations.parse(f"{store.uri}/", credentials), credentials)


def _open_repository(location: HubLocation, mirror: Store, credentials: Credentials) -> Source:
    commit = location.revision if COMMIT.fullmatch(location.revision) else _resolve_commit(location, mirror)
    copy = mirror.child(f"{location.repository}/{commit}") if commit else None
    if copy is None or copy.read(manifest.PATH) is None:
        raise NotFound(f"It has no copy of {location}. Make one with `mpiflow mirror {location} --to {mirror.uri}`.")
    pinned = str(location._replace(revision=commit, path=""))
    return _MirrorSource(
        _open_contents(copy, credentials), lambda listing: replace(listing, uri=pinned).within(location.path)
    )


def _resolve_commit(location: HubLocation, mirror: Store) -> str:
    blob = mirror.read(reference_name(location))
    if blob is None:
        copies = mirror.child(location.repository).folders() if len(location.revision) >= 7 else []
        matches = [name for name in copies if name.startswith(location.revision) and COMMIT.fullmatch(name)]
        return matches[0] if len(matches) == 1 else ""
    try:
        if COMMIT.fullmatch(commit := json.loads(blob.data)["commit"]):
            return str(commit)
    except (ValueError, KeyError, TypeError):
        pass
    raise MpiflowError(f"{mirror.uri}/{reference_name(location)} is damaged. Run `mpiflow mirror` again.")


def _open_copy(location: Location, mirror: Store, rest: str, credentials: Credentials) -> Source:
    """The nearest published folder at or above the path, or else the plain files at the path."""
    names, uri = rest.split("/") if rest else [], str(location).rstrip("/")
    for depth in range(len(names), -1, -1):
        folder = mirror.child("/".join(names[:depth])) if depth else mirror
        if folder.read(manifest.PATH) or folder.read(manifest.UNFINISHED):
            return _open_part(folder, "/".join(names[depth:]), uri, credentials)
    return _open_plain(mirror.child(rest) if rest else mirror, uri, credentials)


def _open_part(folder: Store, inner: str, uri: str, credentials: Credentials) -> Source:
    return _MirrorSource(_open_contents(folder, credentials), lambda listing: replace(listing.within(inner), uri=uri))


def _open_plain(place: Store, uri: str, credentials: Credentials) -> Source:
    """Files that another tool has copied, as bucket replication does."""

    def rename(listing: Listing) -> Listing:
        for path in listing.nested:
            blob = place.read(path) if path.endswith(manifest.PATH) else None
            if blob and "mirror" in manifest.Manifest.from_bytes(blob.data).extra:
                raise NotFound(f"It has only parts of {uri}. Copy the whole with `mpiflow mirror`.")
        return replace(listing, uri=uri)

    return _MirrorSource(open_source(locations.parse(place.uri, credentials), credentials), rename)
