"""Uploads and small writes, to a folder and to a real MinIO."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, NotFound, SourceChanged
from mpiflow_initializers.s3.multipart import part_size
from mpiflow_initializers.staging.stage import stage
from mpiflow_initializers.stores import ABSENT, Changed, open_store
from mpiflow_initializers.stores.publish import AlreadyPublished, publish, published, unfinished, unpublish
from support.fault_servers import Reply, flipped, s3_error
from support.folders import MIB, contents, noise, write
from support.waiting import until

SMALL = {".metadata": b"m", "empty": b"", "a b+c/é%20": b"odd"} | {f"n/{index}": b"%d" % index for index in range(20)}
FILES = SMALL | {"weights": noise(9 * MIB)}


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(tmp_path / "store")
    request.getfixturevalue("s3_env")
    return open_store(f"s3://{request.getfixturevalue('bucket')}/store")


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source", FILES)


def names(store):
    return {item.path for item in store.list()}


def refuse(_):
    raise MpiflowError("vetoed")


def test_what_is_published_is_plain_files_that_stage_to_the_same_digest(source, store, dest):
    result = publish(source, store, extra={"step": 3})
    assert names(store) == {*FILES, manifest.PATH}
    assert published(store).extra == {"step": 3}
    assert stage(store.uri, dest).digest == result.manifest.digest == manifest.of_folder(source).digest
    assert contents(dest) == FILES
    assert publish(source, store).bytes_transferred == 0

    store.put("n/1", b"x")
    with pytest.raises(Corrupt, match="n/1 does not match"):
        stage(store.uri, dest / "again")


def test_a_vetoed_upload_is_not_there_and_a_repeat_sends_only_what_differs(source, store, dest):
    with pytest.raises(MpiflowError, match="vetoed"):
        publish(source, store, veto=refuse)
    assert published(store) is None
    assert unfinished(store)
    with pytest.raises(NotFound, match="unfinished"):
        stage(store.uri, dest)

    write(source, {"n/1": b"x"})
    (source / "n/2").unlink()
    assert publish(source, store).bytes_transferred == 1
    assert names(store) == {*contents(source), manifest.PATH}


def test_nothing_published_or_foreign_is_overwritten_or_removed(tmp_path, store):
    source = write(tmp_path / "small", SMALL)
    store.put("n/1", b"x")
    with pytest.raises(MpiflowError, match="n/1 exists with other content"):
        publish(source, store)
    publish(source, store, files=["n/2"])
    with pytest.raises(AlreadyPublished):
        publish(source, store, files=["n/3"])

    unpublish(store)
    assert names(store) == {"n/1"}
    assert store.read("n/1").data == b"x"


@pytest.mark.parametrize(
    ("prefix", "name", "message"),
    [
        ("store", os.fsdecode(b"caf\xe9"), r"store/caf\\xe9, because the name is not valid UTF-8"),
        (os.fsdecode(b"step-\xff"), "weights", "not valid UTF-8"),
        ("store", "/".join(["x" * 200] * 6), "over 1024 bytes"),
    ],
    ids=["file", "folder", "long"],
)
def test_a_name_that_s3_cannot_hold_is_refused_before_any_request(tmp_path, proxy, bucket, prefix, name, message):
    file = write(tmp_path, {"file": b"1"}) / "file"
    with pytest.raises(BadInput, match=message):
        publish(tmp_path, open_store(f"s3://{bucket}").child(prefix), files={"fine": file, name: file})
    assert proxy.requests == []


def test_of_racing_writers_exactly_one_wins(store):
    def write_once(text, expect):
        try:
            return store.put("pointer", text, expect)
        except Changed:
            return None

    version = ABSENT
    for turn in range(2):
        with ThreadPoolExecutor(6) as pool:
            tries = [pool.submit(write_once, b"%d-%d" % (turn, index), version) for index in range(6)]
        (version,) = filter(None, (attempt.result() for attempt in tries))
        assert store.read("pointer").version == version
    store.delete(["pointer"])
    assert write_once(b"late", version) is None


@pytest.mark.parametrize("change", ["rewrite", "remove"])
def test_a_file_that_changes_during_the_upload_is_never_published(source, proxy, bucket, change):
    def change_the_file(request, answer):
        if request.query.get("partNumber") == "1":
            write(source, {"n/1": b"x"}) if change == "rewrite" else (source / "n/1").unlink()
        return answer(request)

    store, proxy.fault = open_store(f"s3://{bucket}/store"), change_the_file
    with pytest.raises(SourceChanged):
        publish(source, store)
    assert published(store) is None


@pytest.mark.parametrize("afterwards", ["resume", "unpublish"])
def test_a_killed_upload_continues_from_its_parts_or_is_cleaned_up(tmp_path, proxy, minio, bucket, dest, afterwards):
    files, uri, arrived = {"weights": noise(17 * MIB)}, f"s3://{bucket}/store", threading.Event()
    source = write(tmp_path / "source", files)

    def only_the_first_part(request, answer):
        if request.query.get("partNumber") in ("2", "3"):
            return Reply(body=b"x", cut_at=0, hold=True)
        reply = answer(request)
        if "partNumber" in request.query:
            arrived.set()
        return reply

    proxy.fault = only_the_first_part
    script = "import sys, pathlib; from mpiflow_initializers.stores import open_store, publish\n"
    script += "publish.publish(pathlib.Path(sys.argv[1]), open_store(sys.argv[2]))"
    with subprocess.Popen([sys.executable, "-c", script, source, uri]) as process:
        try:
            until(arrived.is_set, "the first part")
        finally:
            process.kill()
    proxy.fault = None

    if afterwards == "resume":
        assert publish(source, open_store(uri)).bytes_transferred == 9 * MIB
        stage(f"{uri}/weights", dest)
        assert contents(dest) == files
    else:
        unpublish(open_store(uri))
        assert minio.keys(bucket) == []
    assert "Uploads" not in minio.client.list_multipart_uploads(Bucket=bucket, Prefix="store/weights")


def test_bytes_damaged_during_the_upload_are_sent_again(source, proxy, bucket, dest):
    seen = set()

    def flip_once(request, answer):
        if request.method == "PUT" and request.body and request.target not in seen:
            seen.add(request.target)
            request.body = flipped(request.body)
        return answer(request)

    proxy.fault = flip_once
    result = publish(source, open_store(f"s3://{bucket}/store"))
    assert {entry.checked for entry in result.manifest.files} == {"s3-crc64nvme"}
    stage(f"s3://{bucket}/store", dest)
    assert contents(dest) == FILES


@pytest.mark.parametrize("dialect", ["refuses checksums", "ignores checksums", "refuses conditions too"])
def test_an_older_store_gets_content_md5(source, proxy, minio, bucket, dest, dialect):
    minio.allow_anyone(bucket)

    def older_store(request, answer):
        newer = [name for name in request.headers if "checksum" in name]
        if newer and dialect == "refuses checksums":
            return s3_error(400, "InvalidArgument")
        if (newer or "if-none-match" in request.headers) and dialect == "refuses conditions too":
            return s3_error(501, "NotImplemented")
        for name in (*newer, "authorization"):
            del request.headers[name]
        return answer(request)

    store, proxy.fault = open_store(f"s3://{bucket}/store"), older_store
    with pytest.raises(MpiflowError, match="vetoed"):
        publish(source, store, veto=refuse)
    result = publish(source, store)
    assert result.bytes_transferred == 0
    assert {entry.checked for entry in result.manifest.files} <= {"content-md5", "etag-md5"}
    stage(store.uri, dest)
    assert contents(dest) == FILES


def test_a_write_whose_response_was_lost_still_succeeds(proxy, bucket):
    def lose_the_first_answer(request, answer):
        reply = answer(request)
        if request.method == "PUT":
            proxy.fault = None
            return s3_error(502, "BadGateway")
        return reply

    store, proxy.fault = open_store(f"s3://{bucket}"), lose_the_first_answer
    assert store.put("pointer", b"1", ABSENT) == store.read("pointer").version


@pytest.mark.parametrize("size", [9 * MIB, 156 * 2**30, 10**12, 2**40 + 1, 5 * 2**40])
def test_part_sizes_stay_within_the_limits_of_s3(size):
    assert 5 * MIB <= part_size(size) <= 5 * 2**30
    assert part_size(size) * 10_000 >= size
