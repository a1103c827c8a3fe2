"""The wizard, against the server's own schema and validation, and the runs that it starts."""

import json
import re

import pytest
from playwright.sync_api import expect

from mpiflow import MPIJob
from support.checkout import REPOSITORY
from support.dashboard import assert_accessible
from support.waiting import until

RUNS = "**/api/v1/namespaces/local/runs"


@pytest.fixture(autouse=True)
def wizard(page):
    page.goto("/ns/local/create")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go_to(page, step):
    page.get_by_role("navigation", name="Steps").get_by_role("button", name=step).click()
    expect(page.get_by_role("heading", name=step, exact=True)).to_be_focused()


def next_step(page, step):
    click(page, "Next")
    expect(page.get_by_role("heading", name=step, exact=True)).to_be_focused()


def field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def paste(page, text):
    page.get_by_role("tab", name="A job file").click()
    field(page, "Job file").fill(text)
    click(page, "Use this job")


def submitted(page, dashboard):
    page.wait_for_url("**/runs/*")
    return dashboard.client.get(page.url.rpartition("/")[2])


def runs_of(dashboard, name):
    return [status.run for status in dashboard.client.list() if status.name == name]


def test_a_form_is_filled_in_corrected_reloaded_and_submitted_once(page, dashboard):
    (dashboard.folder / "data").mkdir()
    (dashboard.folder / "data/words.txt").write_text("staged")
    expect(page.get_by_text("Which kind of job?")).to_be_visible()
    assert_accessible(page)

    next_step(page, "Basics")
    field(page, "Name").press_sequentially("My Job")
    expect(field(page, "Name")).to_have_attribute("aria-invalid", "true")
    field(page, "Name").fill("typed")
    expect(field(page, "Name")).to_have_attribute("aria-invalid", "false")

    next_step(page, "Image and command")
    expect(field(page, "Command")).to_have_attribute("aria-invalid", "false")  # Not before the user has come to it.
    field(page, "Command").fill('echo "$GREETING $(cat $MPIFLOW_DATASET/words.txt)"')
    click(page, "Add to Environment variables")
    expect(field(page, "Environment variables 1: name")).to_be_focused()
    page.keyboard.type("GREETING")
    page.keyboard.press("Tab")
    page.keyboard.type("hello: <b>")
    until(lambda: "hello: <b>" in page.evaluate("JSON.stringify(sessionStorage)"), "the form to be kept")
    page.reload()
    expect(field(page, "Environment variables 1: value")).to_have_value("hello: <b>")

    next_step(page, "Data")
    field(page, "Dataset").fill("data")
    next_step(page, "Resources")
    field(page, "Workers").fill("2")
    field(page, "Memory per worker").fill("lots")
    expect(field(page, "Memory per worker")).to_have_accessible_description(re.compile("'lots'"))
    assert_accessible(page)

    click(page, "Skip to the review")
    expect(page.get_by_role("button", name="Submit")).to_be_disabled()
    click(page, "resources.memory")
    expect(field(page, "Memory per worker")).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    go_to(page, "Review")
    expect(page.get_by_text(re.compile(r"\d+ checks? passed"))).to_be_visible()
    assert_accessible(page)

    with page.expect_download() as download:
        click(page, "Download YAML")
    for tab, word in (("Python", "Client"), ("KFP", "mpiflow.kfp"), ("Airflow", "mpiflow.airflow")):
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_role("tabpanel")).to_contain_text(re.compile(f"{word}.*GREETING", re.DOTALL))
    page.get_by_role("button", name="Submit").dblclick()

    run = submitted(page, dashboard)
    run.wait(timeout=120)
    assert runs_of(dashboard, "typed") == [run.id]
    assert [line.text for line in run.logs() if line.rank is not None] == ["hello: <b> staged"] * 2
    assert download.value.suggested_filename == "typed.yaml"
    assert MPIJob.from_text(download.value.path().read_text()).differences(run.record().job) in ([], ["workspace"])
    page.goto("/ns/local/create")
    expect(page.get_by_text("go on with an empty form")).to_be_visible()


@pytest.mark.thorough
def test_a_template_runs_and_a_lost_reply_makes_no_second_run(page, dashboard):
    click(page, "Hello")
    expect(field(page, "Name")).to_have_value("hello")
    click(page, "Skip to the review")

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route(RUNS, lose_the_reply, times=1)
    click(page, "Submit")
    expect(page.get_by_text("The run may not have been submitted")).to_be_visible()
    page.reload()
    click(page, "Submit")

    run = submitted(page, dashboard)
    assert run.wait(timeout=120).attempt == 1
    assert runs_of(dashboard, "hello") == [run.id]


@pytest.mark.thorough
def test_a_pasted_file_and_the_form_edit_the_same_job(page):
    paste(page, "\ufeffname: pasted\r\ncommand: [python, train.py, two words]\r\nworkers: [\r\n")
    expect(page.get_by_text("The job has 1 problem")).to_be_visible()
    go_to(page, "Basics")
    click(page, "Correct the YAML")

    editor = field(page, "The job's YAML")
    editor.fill("name: pasted\ncommand: [python, train.py, two words]\ndataset: s3://corpus/a/\nnodes: 4\n")
    expect(page.get_by_text("Did you mean workers?")).to_be_visible()
    go_to(page, "Data")
    expect(field(page, "Dataset")).to_have_value("s3://corpus/a/")
    go_to(page, "Image and command")
    expect(field(page, "Command")).to_have_value('python train.py "two words"')
    field(page, "Image").fill("registry.example/train:1")
    go_to(page, "Review")
    expect(editor).to_have_value(re.compile(r"(?=.*image: registry.example/train:1)(?=.*nodes:)", re.DOTALL))


@pytest.mark.thorough
def test_every_field_of_the_schema_has_a_control(page):
    schema = json.loads((REPOSITORY / "docs/job.schema.json").read_text())
    found = set()
    for step in ("Basics", "Image and command", "Data", "Resources", "Advanced"):
        go_to(page, step)
        folded = page.locator(".mf-fold button[aria-expanded=false]")
        while folded.count():
            folded.first.click()
        ids = page.locator("[id^=field-]").evaluate_all("controls => controls.map(control => control.id)")
        found |= {re.match(r"field-(\w+)", each)[1] for each in ids}
    assert found == set(schema["properties"]) - {"translated_from"}

    field(page, "Hang timeout").fill("soon")
    click(page, "Add to Volumes")
    field(page, "Mount").fill("/data")
    field(page, "PVC").fill("corpus")
    page.get_by_role("checkbox", name="Use RDMA").check()
    expect(field(page, "Hang timeout")).to_have_attribute("aria-invalid", "true")
    expect(page.locator(".mf-preview")).to_contain_text(re.compile(r"- mount: /data\s+pvc: corpus\s+rdma: true"))
    assert_accessible(page)


@pytest.mark.thorough
def test_a_clone_keeps_a_secret_that_the_page_never_sees(page, dashboard):
    job = {"name": "first", "command": "echo --token s3cr3t2", "env": {"API_TOKEN": "s3cr3t", "RATE": "0.1"}}
    first = dashboard.client.submit(MPIJob.from_dict(job))
    page.get_by_role("tab", name="An earlier run").click()
    click(page, "Choose a run")
    page.get_by_role("option", name=first.id).click()
    expect(field(page, "Name")).to_have_value("first")

    page.goto("/ns/local/runs")
    click(page, f"Actions for {first.id}")
    page.get_by_role("menuitem", name="Clone and modify").click()
    field(page, "Name").fill("second")
    next_step(page, "Image and command")
    expect(field(page, "Command")).to_have_value("echo --token __hidden_1__")
    field(page, "Command").fill("echo --again --token __hidden_1__")
    expect(field(page, "Environment variables 1: value")).to_have_value("<hidden>")
    field(page, "Environment variables 2: value").fill("0.2")
    click(page, "Skip to the review")
    expect(page.get_by_text("The job is valid")).to_be_visible()
    assert "s3cr3t" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")
    click(page, "Submit")

    second = submitted(page, dashboard).record().job
    assert second.env == {"API_TOKEN": "s3cr3t", "RATE": "0.2"}
    assert second.command == ("echo", "--again", "--token", "s3cr3t2")


@pytest.mark.thorough
def test_a_clone_may_continue_its_original_and_a_failed_check_is_not_called_valid(page, dashboard):
    (code := dashboard.folder / "saving").mkdir()
    (code / "train.sh").write_text(
        'echo "from ${MPIFLOW_RESUME_FROM##*/}"; cd "$MPIFLOW_CHECKPOINTS"; echo x > step-1.pt'
    )
    job = {"name": "saves", "command": "sh ./train.sh", "code": str(code), "checkpoints": str(code.with_name("store"))}
    first = dashboard.client.submit(MPIJob.from_dict(job)).wait(timeout=180)
    page.goto(f"/ns/local/create?from={first.run}")
    next_step(page, "Image and command")
    field(page, "Command").fill("sh ./trian.sh")
    click(page, "Skip to the review")
    expect(page.get_by_text("A check says that it will fail")).to_be_visible()
    expect(page.get_by_text("The job is valid")).to_have_count(0)

    page.get_by_label("The job's YAML").fill(
        page.get_by_label("The job's YAML").input_value().replace("trian", "train")
    )
    click(page, f"Continue from step-1.pt of {first.run}")
    expect(page.get_by_text(f"It continues the training of {first.run}")).to_be_visible()
    assert_accessible(page)
    click(page, "Submit")

    (second := submitted(page, dashboard)).wait(timeout=180)
    assert [line.text for line in second.logs(rank=0)] == ["from step-1.pt"]


@pytest.mark.thorough
def test_a_launch_line_runs_a_folder_with_its_packages_and_inputs_and_a_clone_runs_the_edited_code(page, dashboard):
    (code := dashboard.folder / "src").mkdir()
    (code / "requirements.txt").write_text("# Nothing to fetch.\n")
    (code / "train.py").write_text("import os; print('first', os.listdir(os.environ['MPIFLOW_INPUT_EVAL_SET'])[-1:])")
    next_step(page, "Basics")
    field(page, "Name").fill("launched")
    next_step(page, "Image and command")
    field(page, "Command").fill("$ torchrun --nnodes 2 \\\n  --nproc_per_node 1 train.py")
    expect(field(page, "Command")).to_have_accessible_description(
        re.compile("2 ranks on 2 workers, in place of torchrun")
    )
    field(page, "Code").fill("./src")
    field(page, "Python packages").fill("peft\ntrl>=0.21,<1\n")
    expect(page.locator(".mf-preview")).to_contain_text(re.compile(r"requirements:\s+- peft\s+- trl>=0.21,<1"))
    field(page, "Python packages").fill("requirements.txt")
    next_step(page, "Data")
    click(page, "Add to More inputs")
    field(page, "More inputs 1: name").fill("eval-set")
    field(page, "eval-set").fill("src/train.py")
    field(page, "Secret for inputs and the store").fill("Not a name")
    expect(field(page, "Secret for inputs and the store")).to_have_attribute("aria-invalid", "true")
    assert_accessible(page)
    field(page, "Secret for inputs and the store").fill("")
    click(page, "Skip to the review")
    expect(page.get_by_text("The job is valid")).to_be_visible()
    click(page, "Submit")

    (first := submitted(page, dashboard)).wait(timeout=180)
    assert [line.rank for line in first.logs() if line.text.startswith("first ['")] in ([0, 1], [1, 0])
    assert first.record().job.requirements == "requirements.txt"

    (code / "train.py").write_text("print('edited')")
    page.goto(f"/ns/local/create?from={first.id}")
    next_step(page, "Image and command")
    field(page, "Command").fill("python -u train.py")
    next_step(page, "Data")
    next_step(page, "Resources")
    field(page, "Workers").fill("3")
    click(page, "Skip to the review")
    expect(page.get_by_text("The job is valid")).to_be_visible()
    click(page, "Submit")
    status = (second := submitted(page, dashboard)).wait(timeout=180)
    assert [line.text for line in second.logs() if line.rank is not None] == ["edited"] * 3
    assert "launch line gave" not in str(status.warnings)


@pytest.mark.thorough
def test_a_script_and_the_sagemaker_section_come_out_as_a_person_would_write_them(page):
    click(page, "Hello")
    go_to(page, "Image and command")
    field(page, "Command").fill('cd /tmp\npython train.py "$@"')
    go_to(page, "Advanced")
    click(page, "SageMaker conventions")
    page.get_by_role("checkbox", name="Use SageMaker conventions").check()
    expect(page.locator(".mf-preview")).to_contain_text("sagemaker: {}")
    click(page, "Add to Hyperparameters")
    field(page, "Hyperparameters 1: name").fill("epochs")
    field(page, "Hyperparameters 1: value").fill("3")
    go_to(page, "Review")

    expect(page.get_by_text("The job is valid")).to_be_visible()
    text = field(page, "The job's YAML").input_value()
    assert '  cd /tmp\n  python train.py "$@"\n' in text
    assert MPIJob.from_text(text).sagemaker.hyperparameters == {"epochs": "3"}


@pytest.mark.thorough
def test_a_half_filled_section_says_what_it_lacks_at_that_field(page):
    click(page, "Hello")
    go_to(page, "Advanced")
    for fold in ("Experiment tracking", "Model registry"):
        click(page, fold)
    field(page, "MLflow server").fill("https://mlflow.example")
    field(page, "Registry's address").fill("https://registry.example")
    go_to(page, "Review")
    click(page, "register.kind")
    kind = page.get_by_role("combobox", name="Kind")
    expect(kind).to_have_attribute("aria-invalid", "true")
    kind.select_option("kubeflow")

    expected = r"(?=.*mlflow: https://mlflow.example)(?=.*to: https://registry.example\s+kind: kubeflow)"
    expect(kind).to_have_attribute("aria-invalid", "false")
    expect(page.locator(".mf-preview")).to_contain_text(re.compile(expected, re.DOTALL))


@pytest.mark.thorough
def test_advice_on_quota_is_at_its_field_and_does_not_stop_a_submit(page):
    """Only a cluster has quota, so its advice is added to the reply."""
    message = "The job asks for 8 GPUs; 4 are free, so it will wait."
    advice = {"advice": [{"field": "resources.gpus", "level": "warning", "message": message}]}
    page.route("**/validate", lambda route: route.fulfill(json=route.fetch().json() | advice))
    click(page, "Hello")
    go_to(page, "Resources")
    expect(field(page, "GPUs per worker")).to_have_accessible_description(re.compile(message))
    go_to(page, "Review")
    expect(page.get_by_text(message)).to_be_visible()
    expect(page.get_by_role("button", name="Submit")).to_be_enabled()
    page.unroute_all(behavior="ignoreErrors")
