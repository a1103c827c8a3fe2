"""Jobs that are a user's own manifest, and the fields that converted manifests need."""

import json

import pytest
import yaml

from mpiflow import InvalidJob, MPIJob
from mpiflow.job import from_form
from support.user_manifests import mpi_job, train_job

PLAIN = "name: a\ncommand: [train]\n"


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps], ids=["yaml", "json"])
def test_a_manifest_keeps_its_types_and_describes_its_job(dump):
    manifest = mpi_job("train:1", "pass", name="Team.LLM_pre-training-of-a-very-long-name", slotsPerWorker=8)
    worker = manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]
    worker |= {"hostNetwork": True}
    worker["containers"][0] |= {"resources": {"limits": {"amd.com/gpu": 8}}, "env": [{"name": "A", "value": "007"}]}

    job = MPIJob.from_text(dump(manifest))

    assert job.manifest == manifest
    assert (job.name, job.workers, job.slots_per_worker, job.resources.gpus) == ("team-llm-pre-trainin", 2, 8, 8)
    assert job.max_restarts == 0
    assert MPIJob.from_text(job.to_yaml()) == job == from_form(json.dumps(job.to_dict()))


def test_what_kubectl_get_prints_can_be_run_again():
    fetched = train_job("pass", queue="training")
    fetched["metadata"] |= {"uid": "1", "resourceVersion": "2", "ownerReferences": [{"name": "gone"}]}
    fetched["spec"]["runtimePatches"] = [{"manager": "kueue.x-k8s.io/manager"}]

    job = MPIJob.from_dict(fetched | {"status": {"conditions": []}})

    assert job.manifest == train_job("pass", queue="training")
    assert job.queue == "training"


def test_beside_a_manifest_only_what_has_an_effect_may_be_set():
    text = yaml.safe_dump(train_job("pass"))

    job = MPIJob.from_text(text, ["timeout=2h", "max_restarts=3", "scheduling.queue_timeout=1h"])

    assert MPIJob.from_text(job.to_yaml()) == job
    with pytest.raises(InvalidJob, match=r"workers, env.A, scheduling.queue would have no effect"):
        MPIJob.from_text(text, ["workers=8", "env.A=1", "scheduling.queue=q"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("apiVersion: kubeflow.org/v1\nkind: MPIJob", "mpiflow convert"),
        ("apiVersion: v1\nkind: ConfigMap\n---\napiVersion: v1\nkind: Pod", "2 objects (ConfigMap, Pod)"),
        ("apiVersion: v1\nkind: MPIJob\nmetadata:\n  name: {{ .Values.name }}-a", "job:4: This is a template"),
        ("apiVersion: v1\nkind: Pod\nkind: Job", "job:3: manifest.kind: This key is repeated"),
        ("manifest: job.yaml", "give its path as the job"),
        (PLAIN + "mpirun_flags: -np 4", "Remove -np, and set workers"),
        (PLAIN + "mpirun_flags: [-x, A=1]", "put the variable there"),
        (PLAIN + "mpirun_flags: [--mca pml ucx]", "one word in each item"),
        (PLAIN + "resources: {extended: {efa: 1}}", "as the cluster names it"),
        (PLAIN + "resources: {extended: {nvidia.com/gpu: 1}}", "with gpus"),
        (PLAIN + "pod_patch: {worker: {hostNetwork: true}}", "sections metadata and spec"),
        (PLAIN + "pod_patch: {worker: {spec: {containers: [{image: a}]}}}", "needs a name"),
        (PLAIN + "pod_patch: {launcher: {spec: {containers: [{name: node, args: []}]}}}", "set args itself"),
        (PLAIN + "pod_patch: {worker: {metadata: {labels: {mpiflow.dev/run: x}}}}", "its own labels"),
    ],
)
def test_what_cannot_work_is_explained(text, words):
    with pytest.raises(InvalidJob) as raised:
        MPIJob.from_text(text)

    assert words in str(raised.value)
