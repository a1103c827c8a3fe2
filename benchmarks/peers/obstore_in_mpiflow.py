"""mpiflow's command line with obstore for ranged reads and small uploads, so that all other work is the same."""

import asyncio
import hashlib
import os
from contextlib import contextmanager

from obstore_client import connect, each

from mpiflow.cli import main
from mpiflow_initializers.files import CHUNK
from mpiflow_initializers.http.batch import MAX_BODY
from mpiflow_initializers.sources.base import Body
from mpiflow_initializers.sources.s3 import S3Source
from mpiflow_initializers.stores.base import UploadResult
from mpiflow_initializers.stores.s3 import S3Store

read_with_urllib3 = S3Source.read


@contextmanager
def read(source, file, span):
    if span is None:
        with read_with_urllib3(source, file, span) as body:
            yield body
    else:
        result = connect(source._bucket.name).get(file.key, options={"if_match": f'"{file.pin}"', "range": span})
        yield Body(map(memoryview, result.stream(CHUNK)))


def upload_many(store, uploads, progress):
    client, sent = connect(store.bucket.name), {}

    async def send(file):
        result = await client.put_async(store.prefix + file.name, data := file.path.read_bytes(), mode="create")
        sent[file.name] = UploadResult(hashlib.sha256(data).hexdigest(), "s3-crc64nvme", result["e_tag"].strip('"'))
        progress.moved(file.size)

    asyncio.run(each(send, [file for file in uploads if file.size <= MAX_BODY and not file.existing]))
    return sent


if __name__ == "__main__":
    S3Source.read, S3Store.upload_many = read, upload_many
    try:
        main()
    except SystemExit as end:
        os._exit(end.code or 0)  # As in obstore_client.py.
