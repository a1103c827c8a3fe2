"""Any job that is accepted, under any key, has names that Kubernetes and the record's store accept."""

import re

from hypothesis import assume, example, given
from hypothesis import strategies as st

from backends.kubernetes.render.test_render import SITE, Rendered
from mpiflow import Client, MPIJob
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.training_runs.spec import render_run
from mpiflow.errors import BadInput, InvalidJob
from mpiflow.lifecycle.submission import new_record
from mpiflow.model.record import run_name
from mpiflow.model.requests import Request
from mpiflow_initializers.tasks.spec import Task
from support.strategies import seeded, text_of

DNS_LABEL = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
LABEL_VALUE = r"([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?"
LABEL_KEY = r"([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*/)?(?=.)" + LABEL_VALUE

names = st.from_regex(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?", fullmatch=True)
nearly_names = text_of("a", "b", "1", "-", ".", "_", "A", "/", "\n", "a" * 28, max_size=4)
keys = st.text(st.characters(), min_size=1) | st.sampled_from(["\udcff", "\\udcff", "a\0b"])


@seeded
@given(name=names | nearly_names, key=keys, workers=st.integers(1, 1000), attempt=st.integers(1, 999))
def test_every_name_of_a_run_is_a_dns_label(name, key, workers, attempt):
    try:
        rendered = Rendered(name=name, key=key, workers=workers, attempt={"number": attempt})
    except BadInput:
        assume(False)
    stem = rendered.record.attempt_name
    task = render_task(f"{stem}-collect2", Task("collect"), "pvc://shared", SITE, rendered.record, namespace="ml")

    for item in (*rendered.objects, task):
        assert re.fullmatch(DNS_LABEL, item["metadata"]["name"])
        assert all(re.fullmatch(LABEL_VALUE, value) for value in item["metadata"]["labels"].values())
    assert re.fullmatch(DNS_LABEL, f"{stem}-node-0-{workers - 1}-abcde")


@seeded
@given(key=nearly_names, value=nearly_names)
def test_a_label_is_refused_unless_kubernetes_would_take_it(key, value):
    try:
        labels = MPIJob.from_dict({"name": "a", "command": ["true"], "labels": {key: value}}).labels
    except InvalidJob:
        assert not (re.fullmatch(LABEL_KEY, key) and re.fullmatch(LABEL_VALUE, value))
    else:
        assert all(re.fullmatch(LABEL_KEY, key) and re.fullmatch(LABEL_VALUE, text) for key, text in labels.items())


@seeded
@given(name=names, one=keys, other=keys)
def test_two_keys_are_two_runs(name, one, other):
    assume(one.isprintable() and other.isprintable())

    assert (run_name(name, one) == run_name(name, other)) == (one == other)


@seeded
@given(key=keys)
@example(key="\udcff")
def test_any_key_is_stored_whole_or_refused(tmp_path_factory, key):
    client = Client.local(tmp_path_factory.mktemp("home"))
    job = MPIJob(name="a", command=["true"])
    try:
        client.dry_run(job, key)
    except BadInput:
        assert not key.isprintable()
        return
    record = new_record(client.backend.prepare(job), key)

    client.backend.create(record, Request())

    assert client.find("a", key).record().key == render_run(record, Request(), "ml")["spec"]["key"] == key
