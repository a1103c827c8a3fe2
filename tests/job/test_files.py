"""Job files as people type and save them."""

import codecs
import json
from datetime import timedelta
from pathlib import Path

import pytest

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob

EVERYTHING = Path(__file__).with_name("everything.yaml")
START = "name: a\ncommand: [train]\n"


def load(text, *overrides):
    return MPIJob.from_text(START + text, overrides)


def refusal(text, *overrides):
    with pytest.raises(InvalidJob) as caught:
        MPIJob.from_text(text, overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"```yaml\n{text}```\n".encode(),
        lambda text: f"---\n---\n{text}---\n# The end.\n---\n".encode(),
        lambda text: text.replace("\nsecrets:", "\n---\nsecrets:").encode(),
        lambda text: text.replace("workers: 4", "workers:\t4\t").encode(),
        lambda text: json.dumps(MPIJob.from_text(text).to_dict(), indent="\t").encode(),
    ],
)
def test_the_way_a_file_was_saved_does_not_change_the_job(tmp_path, saved):
    (tmp_path / "job.yaml").write_bytes(saved(EVERYTHING.read_text("utf-8")))

    assert MPIJob.from_file(tmp_path / "job.yaml") == MPIJob.from_file(EVERYTHING)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_utf_16_and_32_are_refused_with_how_to_save_the_file(tmp_path, encoding):
    (tmp_path / "job.yaml").write_text(START, encoding)

    with pytest.raises(InvalidJob, match=r"job\.yaml:1: This is not UTF-8 text.*UTF-16.*Save it as UTF-8"):
        MPIJob.from_file(tmp_path / "job.yaml")


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_byte_from_a_code_page_is_reported_with_its_line(mark):
    assert refusal(mark + f"{START}# \xe9".encode("cp1252")).startswith("job:3: This is not UTF-8 text")


@pytest.mark.parametrize("value", ["1e-5", "0755", "no", "True", "1.10", "0x1F", "12:30", "2026-01-02", "null", "~"])
def test_variables_and_arguments_keep_their_spelling(value):
    job = MPIJob.from_text(f"name: a\ncommand:\n- train\n- {value}\nenv:\n  A: {value}\n  B:\n", [f"env.C={value}"])

    assert job.command == ("train", value)
    assert job.env == {"A": value, "B": "", "C": value}


def test_json_keeps_its_numbers_and_escapes():
    job = MPIJob.from_text(
        r'{"name": "a", "command": ["x", "\ud83d\ude00\/\u0085"], "env": {"LR": 1e-5, "B": true, "C":null}}'
    )

    assert job.command == ("x", "\U0001f600/\x85")
    assert job.env == {"LR": "1e-5", "B": "true"}


@pytest.mark.parametrize("env", ["[A=1, B=x=y]", "[{name: A, value: 1}, {name: B, value: x=y}]"])
def test_variables_may_be_listed_as_in_compose_or_kubernetes(env):
    assert load(f"env: {env}", "env.C=2").env == {"A": "1", "B": "x=y", "C": "2"}


@pytest.mark.parametrize("workers", ["10", '"10"', "10.0", "010", "+10"])
def test_a_count_may_be_quoted_or_have_a_point(workers):
    assert load(f"workers: {workers}").workers == 10


@pytest.mark.parametrize("timeout", ["90m", "1h30m", "1h 30m", "1.5h", "5400", "90 minutes", "01:30:00", "1H30M"])
def test_durations_in_any_spelling(timeout):
    assert load(f"timeout: {timeout}").timeout == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("typed", "quantity"),
    [("16Gi", "16Gi"), ("16 GB", "16G"), ("16 GiB", "16Gi"), ("16g", "16G"), ("512m", "512M"), ("1.5Gi", "1.5Gi")],
)
def test_sizes_become_kubernetes_quantities(typed, quantity):
    assert load(f"resources: {{memory: {typed}}}").resources.memory == quantity


def test_slots_follow_the_gpus_unless_they_are_given():
    job = load("workers: 2\nresources: {gpus: 8}")

    assert (load("").world_size, job.world_size) == (1, 16)
    assert job.merged({"resources.gpus": 4}).slots_per_worker == 4
    assert load("slots_per_worker: 1").merged({"resources.gpus": 4}).slots_per_worker == 1


def test_a_key_with_nothing_after_it_is_unset():
    assert load("env:\nresources:\ndataset: null\nworkers: ~\nrdma: false") == load("")


def test_rdma_true_asks_for_the_sites_settings_and_no_fallback():
    rdma = load("rdma: true").rdma

    assert (rdma.resource, rdma.allow_tcp, rdma.ipc_lock) == (None, False, False)


def test_anchors_and_merge_keys_work():
    job = load("x-size: &size {cpu: 2, memory: 1Gi}\nlauncher: *size\nresources: {<<: *size, cpu: 8}")

    assert (job.launcher.cpu, job.resources.cpu, job.resources.memory) == ("2", "8", "1Gi")


def test_paths_are_relative_to_the_files_folder_and_overrides_to_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    paths = "code: .\ndataset: {uri: ../data}\ncheckpoints: out\nworkspace: ~/work\nresume_from: out/step-3\n"
    (tmp_path / "project/job.yaml").write_text(START + paths)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")

    job = MPIJob.from_file("project/job.yaml", ["model=base"])

    assert (job.code.uri, job.dataset.uri) == (f"{tmp_path}/project", f"{tmp_path}/data")
    assert (job.checkpoints.to, job.resume_from) == (f"{tmp_path}/project/out", f"{tmp_path}/project/out/step-3")
    assert (job.model.uri, job.workspace) == (f"{tmp_path}/base", "/home/someone/work")
    assert MPIJob.from_file("project/job.yaml", ["resume_from=a-7f3a9c"]).resume_from == "a-7f3a9c"


def test_every_problem_is_reported_at_once_with_its_file_line_and_field(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("name: a\ncomand: train\nworkers: 2\nresources:\n  memory: 16\nworkers: 3\n")

    with pytest.raises(InvalidJob) as caught:
        MPIJob.from_file(path)

    assert str(caught.value).splitlines() == [
        "The job has 3 problems:",
        f"  {path}:2: comand: Unknown key. Did you mean command?",
        f"  {path}:5: resources.memory: '16' has no unit, so it means bytes. Did you mean 16Gi?",
        f"  {path}:6: workers: This key is repeated; line 3 has it too. Keep one: a file holds one job.",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("replicas: 2", "replicas: Unknown key. Did you mean workers?"),
        ("slotsPerWorker: 2", "Did you mean slots_per_worker?"),
        ("gpus: 2", "Write gpus under resources."),
        ("resources: {workers: 2}", "Write workers at the top level."),
        ("resources: {gpu: 2}", "resources.gpu: Unknown key. Did you mean gpus?"),
        ("volumes: [{mountPath: /a, pvc: b}]", "volumes[0].mountPath: Unknown key. Did you mean mount?"),
        ("\xa0\xa0gpus: 2", "only looks like a space"),
        ("workers: 2.5", "not a whole number"),
        ("workers: true", "not a whole number"),
        ("workers: 0", "at least 1"),
        ("timeout: 1:30", "not a duration"),
        ("timeout: 1h30", "not a duration"),
        ("timeout: 0", "at once"),
        ("resources: {memory: 16k}", "too little"),
        ("resources: {cpu: lots}", "number of cores"),
        ("env: {RANK: 1}", "mpiflow sets RANK"),
        ("env: {my-var: 1}", "env.my-var: A variable's name"),
        ("env: {A: [1]}", "one value"),
        ('env: {A: "\\0"}', "NUL"),
        ("env: [A=1, A=2]", "twice"),
        ("dataset: gs://bucket/a", "gs:// cannot be used"),
        ("dataset: s3:/bucket/a", "start with s3://"),
        ("dataset: {uri: a, digest: abc}", "64 hex digits"),
        ("dataset: {uri: a, include: *.json}", "Put quotes"),
        ("checkpoints: hf://org/name", "hf:// cannot be used"),
        ("scheduling: {gang: yunikorn}", "'kueue', 'coscheduling' or 'volcano'"),
        ("scheduling: {topology: {required: a, preferred: b}}", "exactly one"),
        ("volumes: [{mount: /a}]", "exactly one"),
        ("volumes: [{mount: /a, pvc: b, sub_path: ../c}]", "no '..'"),
        ("volumes: [{mount: /a, pvc: b}, {mount: /a/, pvc: c}]", "Two volumes"),
        ("labels: {mpiflow.dev/run: other}", "its own labels"),
        ("image: !!python/object/apply:os.getpid []", "tags are not supported"),
        ("image: {{ params.image }}", "Put quotes"),
        ("\tworkers: 2", "Indent with spaces"),
        ("image:\xa0a\nworkers: 2", "no-break space"),
        ("// Two.\nworkers: 2", "A comment starts with '#'"),
        ("secrets: [a, b", "bracket on line 3"),
    ],
)
def test_a_mistake_gets_its_line_and_what_to_write(line, expected):
    message = refusal(START + line)

    assert message.startswith("job:3: ")
    assert expected in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "name: This is required"),
        ("- a\n- b", "A job is a set of keys"),
        ("apiVersion: kubeflow.org/v2beta1\nkind: MPIJob", "has no spec.mpiReplicaSpecs"),
        ("apiVersion: v1\nkind: Pod", "Kubernetes manifest of a Pod"),
        (f"{START}---\n{START}", "a file holds one job"),
        ("name: My_Job\ncommand: train", "such as my-job"),
        (b"PK\x03\x04", "is not text"),
    ],
)
def test_what_is_not_one_job_is_refused(text, expected):
    assert expected in refusal(text)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InvalidJob, match=r"absent\.yaml: No such file"):
        MPIJob.from_file(tmp_path / "absent.yaml")
    with pytest.raises(InvalidJob, match="is a folder"):
        MPIJob.from_file(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "dataset: s3://AKIA:hunter2@bucket/a",
        "dataset: s3://AKIA:hunter2/more@bucket/a",
        "dataset: https://files.example/a?X-Amz-Signature=hunter2",
        "model: https://hunter2@hub.example/org/name",
        "model: hf://org/name?token=hunter2",
        "checkpoints: s3://key:hunter2@bucket",
        "resume_from: s3://key:hunter2@bucket/step-1",
        "image: user:hunter2@registry.example/train",
        "webhook: https://hooks.slack.com/services/T0/B0/hunter2",
        "webhook: https://chat.example/hook?key=hunter2",
        "secrets: [WANDB_API_KEY=hunter2]",
    ],
)
def test_credentials_are_refused_and_not_repeated(line):
    message = refusal(START + line)

    assert message.startswith("job:3: ")
    assert "hunter2" not in message


@pytest.mark.parametrize("uri", ["hf://gpt2@main", "hf://org/name@v1/onnx", "https://files.example/a@2x?download=1"])
def test_an_at_sign_or_a_query_is_not_always_a_credential(uri):
    assert load(f"model: {uri}").model.uri == uri


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 300_000, "256 KiB"),
        ("x-0: &0 [a, a]\n" + "".join(f"x-{n + 1}: &{n + 1} [{f'*{n}, ' * 9}]\n" for n in range(12)), "10,000 values"),
        (f"x-a: &a {'a' * 100_000}\nx-b: [*a, *a, *a]", "256 KiB"),
        ("x-a: " + "[" * 100, "20 levels"),
        ("x-0: &0 [a]\n" + "".join(f"x-{n + 1}: &{n + 1} [*{n}]\n" for n in range(30)), "20 levels"),
        ("x-a: &a [*a]", "no anchor that is complete"),
        ("x-a: " + "[" * 100_000, "nest"),
    ],
    ids=["size", "aliases", "aliased text", "depth", "aliased depth", "cycle", "great depth"],
)
def test_limits_are_stated_when_they_are_passed(text, limit):
    assert limit in refusal(START + text)


def test_an_endless_file_is_refused_without_being_read():
    with pytest.raises(InvalidJob, match="256 KiB"):
        MPIJob.from_file("/dev/zero")
