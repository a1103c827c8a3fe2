"""A manifest says exactly what a folder holds, whatever its files are called, and damage never passes for content."""

import json
import os

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.manifest import Entry, Manifest
from mpiflow_initializers.staging.stage import stage
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish
from support.folders import contents, write
from support.strategies import paths, seeded

digests = st.sampled_from(["0" * 64, "a" * 64])
any_paths = paths | st.just(os.fsdecode(b"latin-\xe9"))
entries = st.builds(Entry, any_paths, st.integers(0, 2**50), digests, st.just("size"), st.booleans())
listings = st.lists(entries, min_size=1, max_size=4, unique_by=lambda entry: entry.path).map(tuple)
folders = st.dictionaries(paths, st.binary(max_size=20), min_size=1, max_size=4).filter(
    lambda files: not any(other.startswith(f"{path}/") for path in files for other in files)
)
junk = st.sampled_from([None, True, -1, 1.5, float("inf"), "", "../x", "/x", "\ud800", [], [[]], {}, {"a": 1}])
on_disk = settings(seeded, max_examples=seeded.max_examples // 4)


def identity(listing):
    return {(entry.path, entry.sha256, entry.executable) for entry in listing}


@seeded
@given(listing=listings, source=st.text(), extra=st.dictionaries(st.text(), st.text(), max_size=2))
def test_a_manifest_survives_its_file_in_any_order(listing, source, extra):
    stored = Manifest(listing, source, extra)

    assert Manifest.from_bytes(stored.to_bytes()) == stored
    assert Manifest(listing[::-1]).digest == stored.digest


@seeded
@given(listing=listings, other=entries, field=st.sampled_from(Entry._fields))
def test_the_digest_follows_names_bytes_and_execute_bits_and_nothing_else(listing, other, field):
    changed = (listing[0]._replace(**{field: getattr(other, field)}), *listing[1:])

    assert (Manifest(changed).digest == Manifest(listing).digest) == (identity(changed) == identity(listing))


@seeded
@given(listing=listings, field=st.sampled_from(["version", "digest", "files", "extra", *Entry._fields]), value=junk)
@example(listing=(Entry("a", 1, "0" * 64),), field="size", value=float("inf"))
def test_a_damaged_manifest_is_an_error_or_still_lists_the_same_files(listing, field, value):
    document = json.loads(Manifest(listing).to_bytes())
    (document if field in document else document["files"][0])[field] = value
    try:
        read = Manifest.from_bytes(json.dumps(document).encode())
    except MpiflowError:
        return

    assert identity(read.files) == identity(listing)


@on_disk
@given(files=folders, other=st.binary(max_size=20))
def test_any_folder_is_staged_whole_and_any_change_to_it_is_found(tmp_path_factory, files, other):
    root, victim = tmp_path_factory.mktemp("folders"), next(iter(files))
    assume(other != files[victim])

    staged = stage(str(write(root / "source", files)), root / "staged")

    assert contents(root / "staged") == files
    assert staged.digest == manifest.of_folder(root / "source").digest
    assert manifest.verify(root / "staged") == []
    write(root / "staged", {victim: other})
    assert [problem.startswith(f"{victim}: ") for problem in manifest.verify(root / "staged")] == [True]


def test_any_folder_comes_back_from_s3_with_the_same_digest(tmp_path_factory, bucket, s3_env):
    @on_disk
    @given(files=folders)
    def round_trip(files):
        root = tmp_path_factory.mktemp("folders")
        uri = f"s3://{bucket}/{root.name}/"

        published = publish(write(root / "source", files), open_store(uri))

        assert stage(uri, root / "staged").digest == published.manifest.digest
        assert contents(root / "staged") == files

    round_trip()
