"""Staging from a real MinIO, with faults from a proxy."""

import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from boto3.s3.transfer import TransferConfig

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, NotFound
from mpiflow_initializers.staging.stage import stage
from support.fault_servers import flipped, s3_error
from support.folders import MIB, checked, contents, noise, start, write
from support.waiting import until

MANY = {f"{index // 10}/{index}.txt": noise(100 + index, index) for index in range(30)}


def is_download(request):
    return request.method == "GET" and "list-type" not in request.query


@pytest.mark.parametrize("form", ["s3://{}/data", "s3://{}/data/", "s3a://{}/data", " S3://{}/data\n"])
def test_a_prefix_never_takes_its_sibling(put, bucket, dest, form):
    put({"x": b"1", "folder/": b"", "old_$folder$": b""})
    put({"y": b"2"}, prefix="data2/")
    stage(form.format(bucket), dest)
    assert contents(dest) == {"x": b"1"}


def test_one_object_is_staged_under_its_name(put, dest):
    stage(put({"a.csv": b"1", "a.csv.bak": b"2"}) + "a.csv", dest)
    assert contents(dest) == {"a.csv": b"1"}


@pytest.mark.parametrize("pattern", ["*.tmp, test.*", "{test,valid}.csv"])
def test_several_globs_in_one_exclude_never_let_a_file_through(put, dest, pattern):
    uri = put({"train.csv": b"1", "test.csv": b"2", "old,train.csv": b"3"})
    with pytest.raises(BadInput, match=r"does not leave out test\.csv\. Give each on its own"):
        stage(uri, dest, exclude=[pattern])
    stage(uri, dest, exclude=["old,train.csv", "test.*"])
    assert contents(dest) == {"train.csv": b"1"}


def test_an_empty_prefix_is_an_error(put, dest):
    with pytest.raises(NotFound, match="no files at"):
        stage(put({"only-a-marker/": b""}), dest)


def test_awkward_keys_arrive_with_the_digest_that_a_folder_gives(put, dest, tmp_path):
    names = ["a b", "a+b", "100%", "%41", "q?x=1&y#z", "[1]", "naïve/日本語", "~'\"<>", "-dash"]
    files = {name: name.encode() for name in names}
    for index, chosen in enumerate((files, files | MANY)):  # A few files and many take different paths.
        staged = stage(put(chosen), dest / str(index))
        assert contents(dest / str(index)) == chosen
        assert staged.digest == stage(write(tmp_path / "local", chosen), tmp_path / "copy").digest


def test_only_what_changed_is_requested(put, proxy, minio, bucket, dest):
    uri = put(MANY)
    stage(uri, dest)
    put({"0/1.txt": noise(101, seed=99)})
    minio.client.delete_object(Bucket=bucket, Key="data/0/2.txt")
    proxy.requests.clear()

    assert stage(uri, dest).bytes_transferred == 101
    assert [request.path for request in filter(is_download, proxy.requests)] == [f"/{bucket}/data/0/1.txt"]
    assert set(contents(dest)) == set(MANY) - {"0/2.txt"}


def multipart(client, bucket, key, sizes, **options):
    upload = {"Bucket": bucket, "Key": key}
    upload["UploadId"] = client.create_multipart_upload(**upload, **options)["UploadId"]
    algorithm, parts = options["ChecksumAlgorithm"], []
    for number, size in enumerate(sizes, 1):
        part = client.upload_part(**upload, PartNumber=number, Body=noise(size, number), ChecksumAlgorithm=algorithm)
        parts.append({"PartNumber": number} | {name: part[name] for name in ("ETag", f"Checksum{algorithm}")})
    client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


def test_each_object_is_checked_against_its_strongest_checksum(put, minio, bucket, dest, proxy):
    uri = put({"sha256": b"1"}, ChecksumAlgorithm="SHA256")
    put({"crc32c": noise(MIB)}, ChecksumAlgorithm="CRC32C")
    put({"crc64": noise(17 * MIB)}, ChecksumAlgorithm="CRC64NVME")
    config = TransferConfig(5 * MIB, multipart_chunksize=5 * MIB, preferred_transfer_client="classic")
    minio.client.upload_fileobj(io.BytesIO(noise(11 * MIB)), bucket, "data/boto3", Config=config)
    multipart(minio.client, bucket, "data/uneven", [6 * MIB, 5 * MIB, 2 * MIB], ChecksumAlgorithm="SHA256")
    expected = {
        "sha256": "s3-sha256",
        "crc32c": "s3-crc32c",
        "crc64": "s3-crc64nvme",
        "boto3": "s3-composite-crc32",
        "uneven": "s3-composite-sha256",
    }

    staged = stage(uri, dest)
    assert checked(dest) == expected
    assert staged.bytes_transferred == staged.bytes

    def flip(request, answer):
        reply = answer(request)
        reply.body = flipped(reply.body) if is_download(request) else reply.body
        return reply

    proxy.fault = flip
    for name in ("sha256", "crc64", "boto3"):
        with pytest.raises(Corrupt, match=f"{name} does not match its checksum"):
            stage(uri + name, dest / "again")
    assert contents(dest / "again") == {}


@pytest.mark.parametrize(
    ("headers", "expected"), [({}, "etag-md5"), ({"x-amz-server-side-encryption": "aws:kms"}, "size")]
)
def test_an_etag_counts_only_where_it_is_an_md5(put, proxy, dest, headers, expected):
    def older_store(request, answer):
        if "x-amz-checksum-mode" in request.headers:
            return s3_error(501, "NotImplemented")
        reply = answer(request)
        reply.headers |= headers
        return reply

    proxy.fault = older_store
    stage(put({"a": b"1"}), dest)
    assert checked(dest) == {"a": expected}


@pytest.mark.parametrize("fault", ["flip", "cut", "429", "500", "503", "close"])
def test_transient_faults_are_retried(put, proxy, dest, fault):
    files, seen = MANY | {"large": noise(MIB)}, set()

    def once_for_each_file(request, answer):
        reply = answer(request)
        if request.target in seen or not (is_download(request) or fault.isdigit()):
            return reply
        seen.add(request.target)
        if fault.isdigit():
            return s3_error(int(fault), "SlowDown")
        reply.body = flipped(reply.body) if fault == "flip" else reply.body
        reply.cut_at = len(reply.body) // 2 if fault == "cut" else None
        reply.headers["connection"] = "close" if fault == "close" else None
        return reply

    uri, proxy.fault = put(files), once_for_each_file
    staged = stage(uri, dest)
    assert contents(dest) == files
    assert fault != "cut" or staged.bytes_transferred < 1.1 * staged.bytes


@pytest.mark.parametrize("enforces_if_match", [True, False])
def test_an_object_replaced_during_the_download_never_gives_a_mixed_file(put, proxy, dest, enforces_if_match):
    new, downloads = noise(2 * MIB, seed=1), itertools.count()

    def replace_after_half(request, answer):
        if not enforces_if_match:
            request.headers.pop("if-match", None)
        reply = answer(request)
        if is_download(request) and next(downloads) == 0:
            put({"model": new})
            reply.cut_at = MIB
        return reply

    uri, proxy.fault = put({"model": noise(2 * MIB)}), replace_after_half
    stage(uri, dest)
    assert contents(dest) == {"model": new}


def stalled_stager(proxy, uri, dest):
    """A process that has half of each part on disk, and waits for the rest."""

    def stall(request, answer):
        reply = answer(request)
        if is_download(request) and len(reply.body) > MIB:
            reply.cut_at, reply.hold = len(reply.body) // 2, True
        return reply

    def on_disk():
        assert process.poll() is None, process.stderr.read()
        return sum(path.stat().st_blocks * 512 for path in dest.rglob("*") if path.is_file())

    proxy.fault = stall
    process = start("stage", uri, dest)
    until(lambda: on_disk() >= 12 * MIB, "half of the file")
    proxy.fault = None
    return process


def test_when_one_of_two_stagers_is_killed_the_other_continues_inside_the_file(put, proxy, dest):
    files = {"large": noise(24 * MIB), "small": b"s"}
    uri = put(files)
    first = stalled_stager(proxy, uri, dest)
    second = start("stage", uri, dest, "-o", "json")
    try:
        assert "Waiting for another process" in second.stderr.readline()
        assert (contents(dest), manifest.read(dest)) == ({}, None)
    finally:
        first.kill()
        first.communicate()

    assert json.loads(second.communicate()[0])["bytes_transferred"] <= 0.6 * 24 * MIB
    assert contents(dest) == files
    assert sum(path.stat().st_size for path in (dest / ".mpiflow").rglob("*")) < 10_000


def test_bytes_corrupted_by_a_crash_are_downloaded_again(put, proxy, dest):
    files = {"large": noise(24 * MIB)}
    uri = put(files)
    process = stalled_stager(proxy, uri, dest)
    process.kill()
    process.communicate()
    with max(dest.rglob("*"), key=lambda path: path.stat().st_size).open("r+b") as partial:
        partial.write(bytes(4096))

    assert stage(uri, dest).bytes_transferred < 24 * MIB
    assert contents(dest) == files


def test_the_small_files_that_had_arrived_before_a_kill_are_kept(put, proxy, dest):
    downloads = itertools.count()

    def stall_after_twenty(request, answer):
        if is_download(request) and next(downloads) >= 20:
            proxy.closing.wait()
        return answer(request)

    def arrived():
        return sum(journal.read_text().count("]") for journal in dest.glob(".mpiflow/incoming/*.jsonl"))

    uri, proxy.fault = put(MANY), stall_after_twenty
    with start("stage", uri, dest) as process:
        try:
            until(lambda: arrived() == 20, "twenty files")
        finally:
            process.kill()
    proxy.fault = None
    assert contents(dest) == {}

    assert stage(uri, dest).bytes_transferred <= sum(sorted(map(len, MANY.values()))[-10:])
    assert contents(dest) == MANY


def test_concurrent_stagers_fetch_each_byte_once(put, dest):
    uri = put(MANY)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: stage(uri, dest), range(4)))
    assert sorted(result.bytes_transferred for result in results) == [0, 0, 0, results[0].bytes]
    assert contents(dest) == MANY


def listing_with(old, new):
    """MinIO refuses keys and sizes that other stores may list."""

    def fault(request, answer):
        reply = answer(request)
        if "list-type" in request.query:
            reply.body = reply.body.replace(old, new)
            reply.headers.pop("content-length", None)
        return reply

    return fault


@pytest.mark.parametrize(
    ("key", "message"),
    [(b"data/../outside", "leads outside"), (b"data//a", "same path as another"), (b"data/a/b", "file and a folder")],
)
def test_a_key_that_has_no_place_in_the_destination_is_refused(put, proxy, dest, tmp_path, key, message):
    uri, proxy.fault = put({"a": b"1", "b": b"2"}), listing_with(b"data/b", key)
    with pytest.raises(MpiflowError, match=message):
        stage(uri, dest)
    assert contents(tmp_path) == {}


def test_too_little_disk_is_found_before_the_transfer(put, proxy, dest):
    uri, proxy.fault = put({"a": b"123"}), listing_with(b"<Size>3<", b"<Size>%d<" % 2**60)
    with pytest.raises(MpiflowError, match="Not enough disk space"):
        stage(uri, dest)
    assert not any(map(is_download, proxy.requests))


def test_every_page_of_a_listing_is_read(put, proxy, minio, bucket, dest):
    minio.allow_anyone(bucket)

    def short_pages(request, answer):
        if "list-type" in request.query:
            request.target += "&max-keys=7"
            del request.headers["authorization"]
        return answer(request)

    uri, proxy.fault = put(MANY), short_pages
    stage(uri, dest)
    assert contents(dest) == MANY
    assert sum("list-type" in request.query for request in proxy.requests) == 5
