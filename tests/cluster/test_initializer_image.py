"""The helper image in the place of Trainer's own initializers."""

from cluster.harness.ranks import once_trainer_sees_the_runtime, wait_for_trainjob


def initializer(image, kind):
    name = f"{kind}-initializer"
    container = {
        "name": name,
        "image": image,
        "volumeMounts": [{"name": "initializer", "mountPath": "/workspace"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "volumes": [{"name": "initializer", "persistentVolumeClaim": {"claimName": "training"}}],
        "securityContext": {"runAsNonRoot": True, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": name}
    return {
        "name": name,
        "template": {"metadata": {"labels": labels}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}},
    }


def test_trainer_stages_a_storage_uri_with_the_image(cluster, space):
    kinds = ("dataset", "model")
    for kind in kinds:
        space.s3.put_object(Bucket=space.bucket, Key=f"plain/{kind}/part/one.txt", Body=kind.encode())
    trainers_names = {
        "ENDPOINT": space.s3_env["AWS_ENDPOINT_URL"],
        "ACCESS_KEY_ID": space.s3_env["AWS_ACCESS_KEY_ID"],
        "SECRET_ACCESS_KEY": space.s3_env["AWS_SECRET_ACCESS_KEY"],
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    common = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "metadata": {"name": "plain"}}
    jobs = [initializer(cluster.images["initializer"], kind) for kind in kinds]
    sources = {
        kind: {"storageUri": f"s3://{space.bucket}/plain/{kind}", "secretRef": {"name": "plain"}} for kind in kinds
    }
    trainjob = {"runtimeRef": {"kind": "TrainingRuntime", "name": "plain"}, "initializer": sources}
    space.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "plain"}, "stringData": trainers_names},
        common | {"kind": "TrainingRuntime", "spec": {"template": {"spec": {"replicatedJobs": jobs}}}},
    )

    once_trainer_sees_the_runtime(lambda: space.apply(common | {"kind": "TrainJob", "spec": trainjob}))
    wait_for_trainjob(space, "plain")

    assert [(space.volume.parent / kind / "part/one.txt").read_text() for kind in kinds] == list(kinds)
