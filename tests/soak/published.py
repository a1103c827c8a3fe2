"""Checks what is published against the bytes that were meant, with none of mpiflow's own code."""

import hashlib
import json

from support.folders import contents

MANIFEST = "/.mpiflow/manifest.json"
LEFTOVERS = "/.mpiflow/leftovers/"
SIDE_FILES = "/.mpiflow/side-files.json"
JOB_FILE = "/job/job.yaml"
LONE_FILES = SIDE_FILES, JOB_FILE


def assert_whole(where, manifest, files, meant):
    def digests(files):
        return {name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()}

    listed = {entry["path"]: (entry["size"], entry["sha256"]) for entry in json.loads(manifest)["files"]}
    assert listed == digests(files), f"{where} does not match its manifest"
    assert files in meant, f"{where} holds what nobody wrote"


def verified_inputs(workspace, meant):
    """The workspace's inputs, each of which must be one of `meant`."""
    folders = list(workspace.glob("inputs/sha256-*"))
    for folder in folders:
        assert_whole(folder, (folder / MANIFEST[1:]).read_bytes(), contents(folder), meant)
    return folders


class Store:
    def __init__(self, space, prefix):
        self._s3, self._bucket, self._prefix = space.s3, space.bucket, f"{prefix}/"
        self.uri = f"s3://{space.bucket}/{prefix}"

    def put(self, files):
        for name, data in files.items():
            self._s3.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)

    def verified(self, meant):
        """The published folders, by name. One that `meant` names must hold just those files."""
        keys, found = [key for key in self._keys() if LEFTOVERS not in key], {}
        for folder in (key.removesuffix(MANIFEST) for key in keys if key.endswith(MANIFEST)):
            manifest, name = self._read(folder + MANIFEST), folder.rpartition("/")[2]
            inside = [key for key in self._keys(f"{folder}/") if "/.mpiflow/" not in key]
            files = {key.removeprefix(f"{folder}/"): data for key in inside if (data := self._read(key)) is not None}
            if manifest and manifest == self._read(folder + MANIFEST):  # Retention may be removing it just now.
                assert_whole(f"{self.uri}/{folder}", manifest, files, [meant.get(name, files)])
                found[name] = files
        return found

    def strays(self):
        """Objects outside any published folder, and uploads that were begun and never ended."""
        keys = [key for key in self._keys() if LEFTOVERS not in key]
        folders = tuple(key.removesuffix(MANIFEST[1:]) for key in keys if key.endswith(MANIFEST))
        uploads = [upload["Key"] for upload in self._s3.list_multipart_uploads(Bucket=self._bucket).get("Uploads", ())]
        return [key for key in keys if not key.startswith(folders) and not key.endswith(LONE_FILES)] + [
            f"parts of {key}" for key in uploads if key.startswith(self._prefix)
        ]

    def clear(self):
        for key in self._keys():
            self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def _keys(self, below=""):
        found = self._s3.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + below).get("Contents", ())
        return [item["Key"].removeprefix(self._prefix) for item in found]

    def _read(self, key):
        try:
            return self._s3.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"].read()
        except self._s3.exceptions.NoSuchKey:
            return None
