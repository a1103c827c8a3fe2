"""obstore as a peer. Usage: obstore_client.py SOURCE DESTINATION"""

import asyncio
import hashlib
import os
from collections import deque
from functools import cache

from common import REQUESTS, UPLOAD_PART, Sink, is_present, run, sha256_of
from obstore.store import S3Store

WINDOW = 4
"""Parts of one file in flight."""


@cache
def connect(bucket):
    return S3Store(bucket, checksum_algorithm="CRC64NVME", client_options={"allow_http": True, "timeout": "10m"})


async def each(work, items):
    items = iter(items)

    async def worker():
        for item in items:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(REQUESTS)))


async def download(bucket, prefix, folder):
    """obstore does not give the object's checksum, so the CRC is computed and compared with nothing."""
    store = connect(bucket)

    async def read(item, **options):
        result = await store.get_async(item["path"], options={"if_match": item["e_tag"], **options})
        return await result.bytes_async()

    async def fetch(item):
        path, size = folder / item["path"].removeprefix(prefix), item["size"]
        if is_present(path, size):
            return
        sink, pending = Sink(path), deque()
        if size <= UPLOAD_PART:
            sink.write(await read(item))
        else:
            for start in range(0, size, UPLOAD_PART):
                pending.append(asyncio.create_task(read(item, range=(start, min(start + UPLOAD_PART, size)))))
                if len(pending) >= WINDOW:
                    await asyncio.to_thread(sink.write, await pending.popleft())
            for part in pending:
                await asyncio.to_thread(sink.write, await part)
        sink.close()

    await each(fetch, await store.list(prefix).collect_async())


async def upload(bucket, prefix, files):
    """obstore has no conditional multipart upload, so only small files are written with If-None-Match."""
    store = connect(bucket)

    async def send(key):
        path = files[key]
        if path.stat().st_size > UPLOAD_PART:
            put = store.put_async(key, path, chunk_size=UPLOAD_PART, max_concurrency=WINDOW)
            await asyncio.gather(put, asyncio.to_thread(sha256_of, path))
        else:
            hashlib.sha256(data := path.read_bytes())
            await store.put_async(key, data, mode="create")

    await each(send, files.keys() - {item["path"] for item in await store.list(prefix).collect_async()})


if __name__ == "__main__":
    asyncio.run(run(download, upload))
    os._exit(0)  # With a normal exit, obstore aborts some runs with SIGABRT.
