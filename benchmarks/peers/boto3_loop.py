"""The peer that most teams write: a loop over boto3's TransferManager. Usage: boto3_loop.py SOURCE DESTINATION"""

import sys
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config

THREADS = 32
PART = 16 * 1024 * 1024


def download(client, manager, bucket, prefix, folder):
    """A file of the right size counts as done."""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        for item in page.get("Contents", []):
            path = folder / item["Key"].removeprefix(prefix)
            if not (path.exists() and path.stat().st_size == item["Size"]):
                path.parent.mkdir(parents=True, exist_ok=True)
                yield manager.download(bucket, item["Key"], str(path))


def upload(manager, folder, bucket, prefix):
    for path in folder.rglob("*"):
        if path.is_file():
            yield manager.upload(str(path), bucket, f"{prefix}{path.relative_to(folder)}")


def main(source, destination):
    client = boto3.client("s3", config=Config(max_pool_connections=THREADS))
    config = TransferConfig(PART, THREADS, PART, preferred_transfer_client="classic")
    with create_transfer_manager(client, config) as manager:
        if source.startswith("s3://"):
            transfers = download(client, manager, *source.removeprefix("s3://").split("/", 1), Path(destination))
        else:
            transfers = upload(manager, Path(source), *destination.removeprefix("s3://").split("/", 1))
        for transfer in list(transfers):
            transfer.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
