"""`mpiflow mirror`: copy sources into a bucket or a folder, from which their unchanged URIs then resolve."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mpiflow_initializers import files, locations, manifest
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, NotFound, Obstructed
from mpiflow_initializers.locations import COMMIT, HubLocation, Location
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.mirrors.config import Mirrors, Rule, Target
from mpiflow_initializers.mirrors.source import below, reference_name
from mpiflow_initializers.progress import files_text, note, size_text, some
from mpiflow_initializers.sources.base import Listing, RemoteFile, Source
from mpiflow_initializers.staging.destination import Destination
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.selection import select_files
from mpiflow_initializers.staging.stage import Request, staging_lock
from mpiflow_initializers.stores import Store, open_store, publish
from mpiflow_initializers.stores.folder import FolderStore

_REFERENCES = f"/{files.OURS}/refs/"


class Mirrored(NamedTuple):
    source: str
    uri: str
    digest: str
    """What staging the source gives, with the same `include` and `exclude`."""
    files: int
    bytes: int
    bytes_transferred: int
    prefix: str
    to: str
    """With `prefix`, the rule that a mirrors file needs."""

    def __str__(self) -> str:
        amount = f"{files_text(self.files)}, {size_text(self.bytes)} ({size_text(self.bytes_transferred)} fetched)"
        return f"Mirrored {self.source} to {self.uri}: {amount}"


def mirrors_file(copies: Iterable[Mirrored]) -> str:
    """The rules that find these copies."""
    rules = {f"  - {{prefix: {json.dumps(copy.prefix)}, to: [{json.dumps(copy.to)}]}}": None for copy in copies}
    return "\n".join(["mirrors:", *rules])


class MirrorWriter:
    def __init__(
        self,
        to: str,
        credentials: Credentials,
        to_credentials: Credentials,
        mirrors: Mirrors | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._credentials, self._store = credentials, open_store(to, to_credentials)
        self._mirrors = mirrors or Mirrors.configured(credentials)
        home = Path(credentials.get("MPIFLOW_HOME") or "~/.cache/mpiflow").expanduser()
        self._scratch = (scratch or home / "mirroring").absolute()
        self.uri = self._store.uri

    def copy(self, sources: Iterable[str], selection: Globs) -> Iterator[Mirrored]:
        """A source that fails does not keep the others from being copied."""
        failures: list[MpiflowError] = []
        for location in [locations.parse(source, self._credentials) for source in sources]:
            try:
                if isinstance(location, Path):
                    yield from self._copy_mirror_folder(location)
                else:
                    yield self._copy(location, selection)
            except MpiflowError as error:
                failures.append(error)
        if failures:
            raise failures[0] if len(failures) == 1 else MpiflowError("\n".join(map(str, failures)))

    def _copy(self, location: Location, selection: Globs) -> Mirrored:
        rule, place = self._rule_and_store(location)
        inner = location.path if isinstance(location, HubLocation) else ""
        whole = location._replace(path="") if isinstance(location, HubLocation) else location
        request = Request(whole, self._credentials, mirrors=self._other_mirrors())
        asked: dict[str, str] = {}
        copy = place

        def work(source: Source, listing: Listing) -> Manifest:
            nonlocal asked, copy
            asked = {file.key: file.path for file in select_files(listing.within(inner), selection)}
            asked = {files.normalize(file.path): asked[file.key] for file in listing.files if file.key in asked}
            copy = place.child(listing.uri.rpartition("@")[2]) if isinstance(location, HubLocation) else place
            return self._fill(request, source, listing, set(asked), copy)

        result = request.try_places(work, self._scratch)
        if isinstance(location, HubLocation) and not COMMIT.fullmatch(location.revision):
            reference = {"version": 1, "commit": result.source.rpartition("@")[2]}
            self._store.put(reference_name(location), json.dumps(reference).encode())
        part = Manifest(tuple(entry._replace(path=asked[entry.path]) for entry in result.files if entry.path in asked))
        source = f"{result.source}/{inner}".rstrip("/")
        return Mirrored(source, copy.uri, part.digest, len(part.files), part.bytes, request.transferred, *rule)

    def _fill(self, request: Request, source: Source, listing: Listing, asked: set[str], copy: Store) -> Manifest:
        """Keeps an earlier copy's files, and records those omitted, so that a partial copy is known to be one."""
        before = self._existing_manifest(copy)
        keep = asked | {entry.path for entry in (before.files if before else ())}
        kept = [file for file in listing.files if files.normalize(file.path) in keep]
        wanted = select_files(Listing(listing.uri, kept), Globs())
        everything = {*(files.normalize(file.path) for file in listing.files), *listing.unusable}
        extra = {"mirror": {"versions": _versions_digest(wanted), "omitted": sorted(everything - keep)}}
        if isinstance(copy, FolderStore):
            folder, lock = copy.root, copy.root / files.OURS / "lock"
        elif before and before.extra == extra and _is_complete(copy, before):
            return before
        else:
            folder = self._scratch / hashlib.sha256(copy.uri.encode()).hexdigest()[:32]
            lock = folder.with_suffix(".lock")
        with staging_lock(copy.uri, lock):
            files.make_folder(folder / files.OURS)
            destination = Destination(folder)
            result = replace(request.fetch(source, listing.uri, wanted, destination), extra=extra)
            destination.commit(result)
            if not isinstance(copy, FolderStore):
                self._upload(folder, result, copy)
                shutil.rmtree(folder)
        return result

    def _existing_manifest(self, copy: Store) -> Manifest | None:
        try:
            before = publish.published(copy)
        except MpiflowError as error:
            raise Obstructed(str(error)) from error
        if before and "mirror" not in before.extra:
            raise Obstructed(f"{copy.uri} holds something that is no mirror's copy. Choose another destination.")
        return before

    def _upload(self, folder: Path, expected: Manifest, copy: Store) -> int:
        def require_intact(sent: Manifest) -> None:
            intact = {(entry.path, entry.sha256) for entry in expected.files}
            if damaged := [entry.path for entry in sent.files if (entry.path, entry.sha256) not in intact]:
                raise Corrupt(f"Damaged in {folder}: {some(damaged)}. Copy it again.")

        try:
            return publish.publish(
                folder,
                copy,
                files=[entry.path for entry in expected.files],
                executable={entry.path for entry in expected.files if entry.executable},
                extra=expected.extra,
                veto=require_intact,
                replace=True,
                source=expected.source,
            ).bytes_transferred
        except MpiflowError as error:
            raise Obstructed(str(error)) from error

    def _copy_mirror_folder(self, folder: Path) -> Iterator[Mirrored]:
        """Copy a mirror folder brought into a disconnected site. Branches are updated after their commits."""
        names = [path for path, _ in files.walk(folder)]
        found = False
        for name in (path.removesuffix(manifest.PATH).rstrip("/") for path in names if path.endswith(manifest.PATH)):
            record = manifest.read(folder / name)
            if not (record and "mirror" in record.extra):
                continue
            found = True
            if problems := manifest.verify(folder / name, record):
                raise Corrupt(f"{folder / name} is damaged ({some(problems)}). Copy it again.")
            copy = below(self._store, name)
            before = self._existing_manifest(copy)
            if before and before.digest != record.digest:
                note(f"Warning: {copy.uri} had other content ({before.digest}), which this folder's replaces")
            same = before and (before.digest, before.extra) == (record.digest, record.extra)
            sent = 0 if same and _is_complete(copy, record) else self._upload(folder / name, record, copy)
            rule = self._rule_and_store(locations.parse(record.source, self._credentials))[0]
            yield Mirrored(record.source, copy.uri, record.digest, len(record.files), record.bytes, sent, *rule)
        if not found:
            raise NotFound(f"{folder} is not a folder that `mpiflow mirror` has filled. Give a URI, or such a folder.")
        for name in (path for path in names if _REFERENCES in path and path.endswith(".json")):
            self._store.put(name, (folder / name).read_bytes())

    def _rule_and_store(self, location: Location) -> tuple[tuple[str, str], Store]:
        """The rule that will find the copy, and the store to write it to."""
        if isinstance(location, HubLocation):
            return ("hf://", self.uri), self._store.child(location.repository)
        scheme, _, address = str(location).partition("://")
        host, _, path = address.strip("/").partition("/")
        for rule in self._mirrors.rules:
            if (rest := rule.rest(location)) is not None and any(map(self._is_destination, rule.to)):
                return (rule.prefix, self.uri), below(self._store, rest)
        root = self._store if os.path.basename(self.uri) == host else self._store.child(host)
        if below(root, path).uri == str(location).rstrip("/"):
            raise BadInput(f"{location} would be copied onto itself. Choose another bucket or prefix for --to.")
        return (f"{scheme}://{host}/", root.uri), below(root, path)

    def _is_destination(self, target: Target) -> bool:
        return target.url == self.uri or target.url == f"file://{self.uri}"

    def _other_mirrors(self) -> Mirrors:
        """The rules without this mirror, which cannot be updated from itself."""
        rules = (
            Rule(rule.prefix, tuple(t for t in rule.to if not self._is_destination(t))) for rule in self._mirrors.rules
        )
        return replace(self._mirrors, rules=tuple(rules))


def _versions_digest(wanted: list[RemoteFile]) -> str:
    """A digest of the files' versions. It is random if the source gives no version for one."""
    listed = sorted((file.path, file.size, file.version or os.urandom(8).hex()) for file in wanted)
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()


def _is_complete(copy: Store, record: Manifest) -> bool:
    sizes = {item.path: item.size for item in copy.list()}
    return all(sizes.get(entry.path) == entry.size for entry in record.files)
