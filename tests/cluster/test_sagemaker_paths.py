"""A converted SageMaker job finds its literal paths and host names, in an image with no /opt/ml."""

import json

import pytest

from cluster.harness.ranks import reports
from mpiflow.convert import convert
from support.sagemaker import channel, request, upload
from support.side_by_side import side_by_side, started  # noqa: F401

SCRIPT = """
import json, os, socket, sys
from pathlib import Path

config = json.loads(Path("/opt/ml/input/config/resourceconfig.json").read_text())
host = config["current_host"]
print("report", json.dumps({
    "host": host,
    "is_me": socket.getaddrinfo(host, 1)[0][4][0] == socket.gethostbyname(socket.gethostname()),
    "first": socket.gethostbyname("algo-1") == socket.gethostbyname(os.environ["MASTER_ADDR"]),
    "data": {path.name: path.read_text() for path in Path("/opt/ml/input/data/train").iterdir()},
    "places": [os.getcwd(), os.environ["SM_MODEL_DIR"], *sys.argv[1:]],
}))
for folder in ("/opt/ml/model", "/opt/ml/output/data", "/state", "/opt/ml/code", "/opt/ml/input/data/train"):
    Path(folder, f"{host}.txt").write_text(host)
"""


@pytest.mark.thorough
@side_by_side
def test_a_script_uses_sagemakers_own_paths_under_any_uid(space):
    bucket = space.bucket
    upload(space.s3, bucket, {"train.py": SCRIPT}, ["train/a.csv"])
    document = request(
        bucket,
        hyperparameters={"to": "/opt/ml/model"},
        InputDataConfig=[channel("train", f"s3://{bucket}/train/")],
        CheckpointConfig={"S3Uri": f"s3://{bucket}/saved", "LocalPath": "/state"},
    )
    here = {"image": space.image, "secret": space.secret, "resources": None, "run_as_user": 1000740000}

    run = space.client().submit(convert(json.dumps(document)).job.merged(here))
    run.wait()

    alike = {"is_me": True, "first": True, "data": {"a.csv": "train/a.csv"}}
    alike["places"] = ["/opt/ml/code", "/opt/ml/model", "--to", "/opt/ml/model"]
    assert reports(run) == [{"host": "algo-1", **alike}, {"host": "algo-2", **alike}]
    stored = {item["Key"] for item in space.s3.list_objects_v2(Bucket=bucket, Prefix="out/")["Contents"]}
    assert {f"out/{run.id}/{folder}/algo-2.txt" for folder in ("model", "logs/output/data", "checkpoints")} <= stored
