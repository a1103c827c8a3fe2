"""SageMaker training jobs as its Python SDK sends them, and the objects that they name."""

import io
import json
import tarfile


def request(bucket="data", *, hyperparameters=(), instance="ml.m5.large", count=2, **more):
    encoded = {
        "sagemaker_program": "train.py",
        "sagemaker_submit_directory": f"s3://{bucket}/source/sourcedir.tar.gz",
        "sagemaker_container_log_level": 20,
        "sagemaker_job_name": "fit-2026-03-04-05-06-07-089",
        "sagemaker_region": "eu-west-1",
        **dict(hyperparameters),
    }
    return {
        "TrainingJobName": "fit-2026-03-04-05-06-07-089",
        "AlgorithmSpecification": {"TrainingImage": "registry.example/train:1", "TrainingInputMode": "File"},
        "HyperParameters": {name: json.dumps(value) for name, value in encoded.items() if value is not None},
        "RoleArn": "arn:aws:iam::111122223333:role/training",
        "OutputDataConfig": {"S3OutputPath": f"s3://{bucket}/out/"},
        "ResourceConfig": {"InstanceType": instance, "InstanceCount": count, "VolumeSizeInGB": 30},
        "StoppingCondition": {"MaxRuntimeInSeconds": 86400},
        **more,
    }


def channel(name, uri, distribution="FullyReplicated", **more):
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, "S3DataDistributionType": distribution}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}, **more}


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def upload(s3, bucket, code, data=()):
    s3.put_object(Bucket=bucket, Key="source/sourcedir.tar.gz", Body=code if isinstance(code, bytes) else archive(code))
    for key in data:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
