"""mpiflow's command line with obstore in urllib3's place for ranged reads, so that all other work is the same."""

from contextlib import contextmanager
from functools import cache

from obstore.store import S3Store

from mpiflow.cli import main
from mpiflow_initializers.files import CHUNK
from mpiflow_initializers.sources.base import Body
from mpiflow_initializers.sources.s3 import S3Source

read_with_urllib3 = S3Source.read


@cache
def connect(bucket):
    return S3Store(bucket, client_options={"allow_http": True})


@contextmanager
def read(source, file, span):
    if span is None:
        with read_with_urllib3(source, file, span) as body:
            yield body
    else:
        result = connect(source._bucket.name).get(file.key, options={"if_match": f'"{file.pin}"', "range": span})
        yield Body(map(memoryview, result.stream(CHUNK)))


if __name__ == "__main__":
    S3Source.read = read
    main()
