"""A mirror as a source. Its listing carries the origin's URI."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from mpiflow_initializers import files, locations, manifest
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError, NotFound
from mpiflow_initializers.locations import COMMIT, HubLocation, Location
from mpiflow_initializers.mirrors.config import Mirrors, Target
from mpiflow_initializers.sources import open_source
from mpiflow_initializers.sources.base import Listing, Source
from mpiflow_initializers.stores import Store, open_store


class View(NamedTuple):
    """A source, and what turns its listing into that of the location that was asked for."""

    source: Source
    rename: Callable[[Listing], Listing] = lambda listing: listing


def reference_name(location: HubLocation) -> str:
    """The file in a mirror that says which commit a branch or a tag was at."""
    return f"{location.repository}/{files.OURS}/refs/{quote(location.revision, safe='')}.json"


def below(store: Store, path: str) -> Store:
    return store.child(path) if path.strip("/") else store


def open_mirror(location: Location, target: Target, rest: str, mirrors: Mirrors, given: Credentials) -> View:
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
        return View(source, lambda listing: replace(listing, uri=str(location)))
    from mpiflow_initializers.sources import hub

    if not target.token_env and locations.host_of(target.url) == locations.host_of(locations.hub_endpoint(given)):
        return View(hub.HubSource(location, target.url, hub.origin_token(given), credentials, mirrors.allows))
    token_name = target.token_env or "its `token_env`"
    return View(hub.HubSource(location, target.url, lambda: token, credentials, mirrors.allows, token_name))


def _open_contents(store: Store, credentials: Credentials) -> Source:
    return open_source(locations.parse(f"{store.uri}/", credentials), credentials)


def _open_repository(location: HubLocation, mirror: Store, credentials: Credentials) -> View:
    commit = location.revision if COMMIT.fullmatch(location.revision) else _resolve_commit(location, mirror)
    copy = mirror.child(f"{location.repository}/{commit}") if commit else None
    if copy is None or copy.read(manifest.PATH) is None:
        raise NotFound(f"It has no copy of {location}. Make one with `mpiflow mirror {location} --to {mirror.uri}`.")
    pinned = str(location._replace(revision=commit, path=""))
    return View(_open_contents(copy, credentials), lambda listing: replace(listing, uri=pinned).within(location.path))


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


def _open_copy(location: Location, mirror: Store, rest: str, credentials: Credentials) -> View:
    """The nearest published folder at or above the path, or else the plain files at the path."""
    names, uri = rest.split("/") if rest else [], str(location).rstrip("/")
    for depth in range(len(names), -1, -1):
        folder, inner = below(mirror, "/".join(names[:depth])), "/".join(names[depth:])
        if folder.read(manifest.PATH) or folder.read(manifest.UNFINISHED):
            break
    else:
        return _open_plain(below(mirror, rest), uri, credentials)
    return View(_open_contents(folder, credentials), lambda listing: replace(listing.within(inner), uri=uri))


def _open_plain(place: Store, uri: str, credentials: Credentials) -> View:
    """Files that another tool has copied, as bucket replication does."""

    def rename(listing: Listing) -> Listing:
        for path in listing.nested:
            blob = place.read(path) if path.endswith(manifest.PATH) else None
            if blob and "mirror" in manifest.Manifest.from_bytes(blob.data).extra:
                raise NotFound(f"It has only parts of {uri}. Copy the whole with `mpiflow mirror`.")
        return replace(listing, uri=uri)

    return View(open_source(locations.parse(place.uri, credentials), credentials), rename)
