"""Any text is either refused with a message, or parses to a location that survives a round trip."""

import string
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from backends.kubernetes.render.test_render import SITE
from launch.test_quoting import expanded
from mpiflow import MPIJob
from mpiflow.backends.kubernetes.render.task_job import render_task, restore_uris
from mpiflow.errors import BadInput, InvalidJob
from mpiflow_initializers import locations
from mpiflow_initializers.__main__ import parse_task
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.locations import HubLocation, S3Location
from mpiflow_initializers.tasks.spec import Task
from support.strategies import paths, seeded, text_of

STARTS = ("", "s3://", "S3A://", "hf://", "https://", "https://hf.co/", "pvc://", "pvc://claim/", "file://", "~", "./")
rests = text_of(
    "a", "b/", "/", "..", ".", "@", ":", "?", "#", "%", "%2F", "%00", "[", " ", "datasets/", "/tree/", "refs/pr/"
)
uris = st.builds(str.__add__, st.sampled_from(STARTS), rests)
names = st.from_regex(r"[a-z][a-z0-9.-]{1,8}[0-9]", fullmatch=True)


@pytest.fixture(scope="module", autouse=True)
def _one_claim():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIFLOW_VOLUMES", '{"claim": "/mnt/claim"}')
        yield


def parsed(uri):
    return locations.parse(uri, Credentials())


def job_with(**fields):
    return MPIJob.from_dict({"name": "a", "command": ["true"]} | fields)


@seeded
@given(uri=uris)
@example(uri="file://%00")
def test_a_location_survives_a_round_trip(uri):
    """A run stages its input again from the address that it was given back the first time."""
    try:
        location = parsed(uri)
    except BadInput:
        return

    assert parsed(location if isinstance(location, Path) else getattr(location, "url", str(location))) == location
    assert "\0" not in str(location)
    if uri.startswith("pvc://"):
        assert location.resolve().is_relative_to(Path("/mnt/claim").resolve())


@seeded
@given(uri=uris, field=st.sampled_from(["dataset", "workspace", "resume_from", "checkpoints"]))
def test_a_job_keeps_the_location_that_it_accepted(uri, field):
    try:
        job = job_with(**{field: {"to": uri} if field == "checkpoints" else uri})
    except InvalidJob:
        return

    assert MPIJob.from_dict(job.to_dict()) == job


@seeded
@given(bucket=names, key=paths)
def test_an_s3_key_is_taken_as_it_is(bucket, key):
    assert parsed(f"s3://{bucket}/{key}/") == S3Location(bucket, f"{key}/")


@seeded
@given(kind=st.sampled_from(["models", "datasets"]), org=names, name=names, revision=paths, folder=paths)
def test_any_revision_and_folder_of_the_hub_can_be_written(kind, org, name, revision, folder):
    location = HubLocation(kind, f"{org}/{name}", revision, folder)

    assert parsed(f"{location}/") == location


@seeded
@given(claim=names, folder=paths)
def test_a_folder_of_a_claim_comes_back_from_a_task_as_it_went_in(claim, folder):
    uri = f"pvc://{claim}/{folder}"
    job = render_task("task", Task("collect", to=uri), None, SITE, None, namespace="ml")
    [container] = job["spec"]["template"]["spec"]["containers"]

    assert restore_uris(parse_task(expanded(container["args"][1], {})).to) == uri


@seeded
@given(
    secret=st.text(string.ascii_letters + string.digits + "+=%", max_size=8).map("s3cr3t{}".format),
    shape=st.sampled_from(["{}://user:{}@host/a", "{}://host/a?token={}", "{}://host/a?b=c&X-Amz-Signature={}"]),
    scheme=st.sampled_from(["s3", "https", "HTTP", "hf", "ftp"]),
)
def test_a_credential_in_a_uri_is_refused_and_never_repeated(secret, shape, scheme):
    with pytest.raises(InvalidJob, match="credentials") as refusal:
        job_with(dataset=shape.format(scheme, secret))

    assert "s3cr3t" not in str(refusal.value) + locations.redacted(shape.format(scheme, secret))
