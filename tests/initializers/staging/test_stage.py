"""What holds for every source, shown with the simplest one."""

import hashlib
import json
import os
import stat

import pytest

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, NotFound
from mpiflow_initializers.staging.stage import stage
from support.folders import MIB, contents, mpiflow, noise, write

FILES = {"a.json": b"{}", ".hidden": b"h", "empty": b"", "onnx/model.bin": noise(MIB), "onnx/deep/b.json": b"[]"}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source", FILES)


def test_the_command_line_stages_and_verifies(source, dest):
    staged = json.loads(mpiflow("stage", source, dest, "-o", "json").stdout)
    assert contents(dest) == FILES
    assert staged["path"] == str(dest)
    assert (staged["files"], staged["bytes"], staged["bytes_transferred"]) == (5, MIB + 5, MIB + 5)
    assert json.loads(mpiflow("verify", dest, "-o", "json").stdout)["digest"] == staged["digest"]

    (dest / "a.json").write_bytes(b"{!")
    (dest / "empty").unlink()
    done = mpiflow("verify", dest)
    assert done.returncode == 1
    assert done.stdout.splitlines() == ["a.json: content differs", "empty: missing"]


def test_the_manifest_has_its_documented_format_and_a_later_one_is_refused(tmp_path, dest):
    stage(write(tmp_path / "source", {"a": b"1"}), dest)
    document, sha256 = json.loads((dest / manifest.PATH).read_text()), hashlib.sha256(b"1").hexdigest()
    assert document == {
        "version": 1,
        "digest": "sha256:" + hashlib.sha256(f"{sha256} - a\0".encode()).hexdigest(),
        "source": str(tmp_path / "source"),
        "extra": {},
        "files": [{"path": "a", "size": 1, "sha256": sha256, "checked": "size", "executable": False}],
    }
    (dest / manifest.PATH).write_text(json.dumps(document | {"version": 2}))
    with pytest.raises(MpiflowError, match="Upgrade mpiflow"):
        manifest.verify(dest)


@pytest.mark.parametrize(
    ("include", "exclude", "expected"),
    [
        (["*.json"], [], {"a.json", "onnx/deep/b.json"}),
        (["/*.json"], [], {"a.json"}),
        (["onnx/*.json", "empty"], [], {"empty"}),
        (["onnx/**/*.json"], [], {"onnx/deep/b.json"}),
        (["onnx"], ["deep/"], {"onnx/model.bin"}),
        ([], ["onnx/*", "[a-e]*"], {".hidden"}),
        (["*"], ["*.bin", "?.json", "empty/"], {".hidden", "empty"}),
    ],
)
def test_globs_choose_files(source, dest, include, exclude, expected):
    stage(source, dest, include=include, exclude=exclude)
    assert set(contents(dest)) == expected


def test_zero_files_is_an_error(source, dest, tmp_path):
    with pytest.raises(NotFound, match=r"No files are left.*a\.json"):
        stage(source, dest, include=["*.csv"])
    (tmp_path / "nothing").mkdir()
    with pytest.raises(NotFound, match="no files"):
        stage(tmp_path / "nothing", dest)
    assert manifest.read(dest) is None


def test_a_changed_source_transfers_only_the_change_and_keeps_what_others_wrote(source, dest):
    stage(source, dest)
    write(dest, {"onnx/deep/notes.txt": b"mine", ".hidden": b"edited"})
    for name in ("onnx/deep/b.json", ".hidden"):
        (source / name).unlink()
    write(source, {"a.json": b"new"})

    assert stage(source, dest).bytes_transferred == 3
    assert contents(dest) == contents(source) | {"onnx/deep/notes.txt": b"mine", ".hidden": b"edited"}


def test_a_file_may_become_a_folder_and_back(tmp_path, dest):
    for index, files in enumerate(({"x": b"1"}, {"x/y": b"2"}, {"x": b"3"})):
        stage(write(tmp_path / str(index), files), dest)
        assert contents(dest) == files


def test_damage_is_repaired_even_when_it_keeps_size_and_time(source, dest):
    stage(source, dest)
    before = (dest / "a.json").stat()
    (dest / "a.json").write_bytes(b"!!")
    os.utime(dest / "a.json", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert stage(source, dest).bytes_transferred == 2
    assert contents(dest) == FILES


@pytest.mark.parametrize("theirs", [b"!!", b"longer"])
def test_somebody_elses_file_is_never_replaced(source, dest, theirs):
    write(dest, {"a.json": theirs})
    with pytest.raises(MpiflowError, match=r"a\.json is in the way"):
        stage(source, dest)
    assert contents(dest) == {"a.json": theirs}


def test_an_equal_file_that_was_there_first_is_used_but_never_removed(source, dest):
    write(dest, {"a.json": b"{}"})
    stage(source, dest)
    stage(source, dest, exclude=["a.json"])
    assert contents(dest) == FILES


def test_a_link_in_the_destination_is_not_written_through(source, dest, tmp_path):
    dest.mkdir()
    (tmp_path / "outside").mkdir()
    (dest / "onnx").symlink_to(tmp_path / "outside")
    with pytest.raises(MpiflowError, match="onnx is in the way"):
        stage(source, dest)
    assert contents(tmp_path / "outside") == {}


def test_links_in_the_source_are_followed_and_a_broken_one_is_named(source, dest):
    (source / "linked").symlink_to("a.json")
    (source / "onnx/loop").symlink_to("..")
    (source / "broken").symlink_to("nowhere")
    with pytest.raises(MpiflowError, match="broken is a broken link"):
        stage(source, dest)
    stage(source, dest, exclude=["broken"])
    assert contents(dest) == FILES | {"linked": b"{}"}


def test_a_destination_inside_the_source_is_not_copied_into_itself(source):
    first = stage(source, source / "out")
    assert stage(source, source / "out").digest == first.digest
    with pytest.raises(BadInput, match="both the source and the destination"):
        stage(source, source)


def test_a_wrong_pin_hands_over_nothing(source, dest, tmp_path):
    digest = stage(source, dest).digest
    write(source, {"a.json": b"changed"})
    for folder, expected in ((dest, FILES), (tmp_path / "fresh", {})):
        with pytest.raises(Corrupt, match="not the pinned"):
            stage(source, folder, digest=digest)
        assert contents(folder) == expected
    assert manifest.verify(dest) == []


def test_a_folder_with_our_manifest_is_verified_against_it(source, dest, tmp_path):
    stage(source, dest)
    (dest / "a.json").write_bytes(b"!!")
    with pytest.raises(Corrupt, match=r"a\.json does not match"):
        stage(dest, tmp_path / "copy")
    (dest / "a.json").unlink()
    with pytest.raises(Corrupt, match=r"a\.json is missing"):
        stage(dest, tmp_path / "copy")


def test_the_group_can_read_and_programs_stay_programs_whatever_the_umask(source, dest, tmp_path):
    plain = stage(source, tmp_path / "plain").digest
    (source / "a.json").chmod(0o700)
    umask = os.umask(0o077)
    try:
        assert stage(source, dest).digest != plain
    finally:
        os.umask(umask)
    for path in (dest, *dest.rglob("*")):
        wanted = 0o775 if path.is_dir() or path.name == "a.json" else 0o664
        assert stat.S_IMODE(path.stat().st_mode) & 0o777 == wanted, path


def test_a_claim_is_read_where_it_is_mounted(source, dest, monkeypatch):
    with pytest.raises(BadInput, match="pvc://data is not mounted here"):
        stage("pvc://data/onnx/deep", dest)
    monkeypatch.setenv("MPIFLOW_VOLUMES", json.dumps({"data": str(source)}))
    stage("pvc://data/onnx/deep", dest)
    assert contents(dest) == {"b.json": b"[]"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gs://bucket/x"], "gs:// is not supported"),
        (["s3:/bucket/x"], "Start it with s3://"),
        (["s3://key:hunter2@bucket/x"], "Put keys and the endpoint in a secret"),
        ([".", "--digest", "abc"], "not a digest"),
    ],
)
def test_bad_input_exits_2_and_creates_nothing(dest, arguments, message):
    done = mpiflow("stage", arguments[0], dest, *arguments[1:])
    assert (done.returncode, dest.exists()) == (2, False)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stderr
