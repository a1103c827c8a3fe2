"""Converts an MPIJob or a SageMaker training job to a job, with a note on all that is not carried. It does no I/O."""

from typing import Any, NamedTuple

from mpiflow.convert.mpijob import convert_mpijob
from mpiflow.convert.reader import Reader
from mpiflow.convert.sagemaker import convert_training_job, is_training_job
from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import MPIJob, yaml_document, yaml_nodes
from mpiflow.job.patches import dig
from mpiflow.job.problems import invalid_job
from mpiflow.job.user_manifest import documents, is_user_manifest

__all__ = ["Conversion", "convert"]

_VERSIONS = ("kubeflow.org/v2beta1", "kubeflow.org/v1")


class Conversion(NamedTuple):
    job: MPIJob
    notes: list[str]


def convert(text: str, origin: str = "manifest") -> Conversion:
    """Converts the one MPIJob or training job in the text. Raises `BadInput` if no valid job can be made of it."""
    requests = _training_jobs(text, origin)
    objects = [] if requests else [item for document in documents(text, origin) for item in _objects(document)]
    try:
        if len(requests) > 1:
            raise BadInput(f"This holds {len(requests)} training jobs. Convert one at a time.")
        chosen = requests[0] if requests else _select_mpijob(objects)
        job, notes = (convert_training_job if requests else convert_mpijob)(Reader(chosen))
    except BadInput as error:
        raise InvalidJob(f"{origin}: {error}") from None
    others = [f"{_title(item)} is not part of a job. Apply it with kubectl." for item in objects if item is not chosen]
    return Conversion(job, list(dict.fromkeys([*notes, *others])))


def _training_jobs(text: str, origin: str) -> list[Any]:
    """Every value stays text, as in SageMaker's API. The AWS CLI's `--output yaml-stream` gives a list."""
    if "TrainingJobName" not in text and "AlgorithmSpecification" not in text:
        return []
    read = [yaml_document.read(root, ("request",)) for root in yaml_nodes.compose(text, origin)]
    items = [item for each in read for item in (each.data if isinstance(each.data, list) else [each.data])]
    if (found := list(filter(is_training_job, items))) and (problems := [p for each in read for p in each.problems]):
        raise invalid_job(problems)
    return found


def _objects(document: Any) -> list[Any]:
    """`kubectl get -o yaml` gives a List."""
    is_list = is_user_manifest(document) and document["kind"] == "List" and isinstance(document.get("items"), list)
    return [item for item in (document["items"] if is_list else [document]) if item is not None]


def _select_mpijob(objects: list[Any]) -> Any:
    if not objects or not all(map(is_user_manifest, objects)):
        raise BadInput(
            "This is not a Kubernetes manifest, with apiVersion and kind, nor a SageMaker request, with "
            "TrainingJobName. Give an MPIJob, or what `aws sagemaker describe-training-job` prints."
        )
    jobs = [item for item in objects if item["kind"] == "MPIJob"]
    if len(jobs) > 1:
        raise BadInput(f"This holds {len(jobs)} MPIJobs ({', '.join(map(_name, jobs))}). Convert one at a time.")
    if jobs and jobs[0]["apiVersion"] not in _VERSIONS:
        raise BadInput(f"This MPIJob is of {jobs[0]['apiVersion']}. Rewrite it for {' or '.join(_VERSIONS)} first.")
    if jobs:
        return jobs[0]
    if any(item["kind"] == "TrainJob" for item in objects):
        raise BadInput("This is a TrainJob, which needs no converting: `mpiflow run FILE` runs it as it is.")
    for item in objects:
        if item["kind"] == "ClusterTrainingRuntime":
            raise BadInput(
                "This is a ClusterTrainingRuntime, and not a job. Apply it with kubectl, and name it in a job file, "
                f"as `runtime: {_name(item)}`."
            )
    raise BadInput(f"This holds no MPIJob, only {', '.join(map(_title, objects))}. Give a file with an MPIJob.")


def _name(item: Any) -> str:
    return str(dig(item, "metadata", "name") or "NAME")


def _title(item: Any) -> str:
    return f"{item['kind']} {_name(item)}"
