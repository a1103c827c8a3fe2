"""What a report holds, and that nothing a job prints or is called can become markup."""

import json
import subprocess
import sys
from datetime import timedelta
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from mpiflow import MPIJob, report
from mpiflow.diagnosis import diagnose, with_checkpoint
from mpiflow.diagnosis.metric_history import MetricHistory, join_series
from mpiflow.model.ledger import Ledger
from mpiflow.model.record import Change, EarlierAttempts
from mpiflow.model.status import Collection, LogLine, Phase, Restart, SavedCheckpoint, StagedInput
from mpiflow.model.views import run_view
from mpiflow.report.status import status_text

HOSTILE = '</pre>"><script>alert(1)</script><img src=x> ``` | [a](http://b) ![c](http://d) *e* {{ 1 }}'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def sources(record, lines):
    lines, history = list(lines), MetricHistory(1)
    for line in lines:
        history.add(line.time, line.rank, line.text)
    series = join_series([history], record.created.timestamp())
    return run_view(record, record.created + timedelta(hours=1)), iter(lines), series


def render_html(record, lines):
    return report.render_html(*sources(record, lines))


def render_markdown(record, lines):
    return report.render_markdown(*sources(record, lines))


def as_html(record, lines):
    return Page(render_html(record, iter(lines)))


def as_markdown(record, lines):
    return Page(MarkdownIt("commonmark", {"html": True}).enable("table").render(render_markdown(record, iter(lines))))


both = pytest.mark.parametrize("render", [as_html, as_markdown])


def failed(record, lines, text="plain"):
    """The record, ended after 90 minutes on 16 GPUs, with `text` wherever users' text can be."""
    end = record.created + timedelta(minutes=90)
    saved = SavedCheckpoint(name=text, step=40, uri=f"s3://ckpt/{text}")
    staged = StagedInput(uri="u", path="p", source=text, digest="sha256:feed", files=2, bytes=3 << 30)
    record = record.changed(
        history=(*record.history, Change(time=end, attempt=1, phase=Phase.FAILED, detail=text)),
        collection=Collection(checkpoint=saved.uri, checkpoints=(saved,), skipped=(text,), logs=text),
        inputs={"dataset": staged},
        warnings=(text,),
        origin={"dag": text},
        submitted_by=text,
        cancelled_by=text,
    )
    found = with_checkpoint(diagnose(record, lines), record)
    ended = record.with_attempt(gpus=16, started=record.created, ended=end, outcome="failed", diagnosis=found)
    return ended.changed(diagnosis=found)


def training(log, error="bad row", metric="loss"):
    steps = [(0, json.dumps({"step": n, metric: 1 / n})) for n in range(1, 9)]
    raised = f'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: {error}'
    return log(*steps, (3, raised), "[mpiflow] exit rank=3 code=1")


@both
def test_the_diagnosis_comes_first_and_then_every_section(record, log, render):
    lines = training(log)

    text = render(failed(record(resources={"gpus": 8}), lines), lines).text

    at = 0
    for expected in [
        *("Rank 3 on worker 1 raised ValueError: bad row", "resume_from: sft-abc", "GPU-hours", "24.00", "Timeline"),
        *("1h30m", "failed first", "3: exit 1", "loss", "0.125", "s3://ckpt/plain", "3 GiB", "Rank 3", "Traceback"),
    ]:
        at = text.find(expected, at)
        assert at >= 0, expected


@both
def test_users_text_stays_text(record, log, render):
    lines = training(log, error=HOSTILE, metric='"><script>|*a*')

    page = render(failed(record(command=["train", HOSTILE]), lines, HOSTILE), lines)

    assert not {tag for tag, _ in page.elements} & {"script", "img", "em"}
    assert all(link["href"].startswith("#") for link in page.all("a"))
    assert f"raised ValueError: {HOSTILE}" in page.text
    assert f"s3://ckpt/{HOSTILE}" in page.text


@both
def test_the_jobs_environment_is_left_out(record, log, render):
    assert "hunter2" not in render(record(env={"TOKEN": "hunter2"}), log()).text


@both
def test_attempts_that_the_record_has_no_room_for_still_count(record, log, render):
    earlier = EarlierAttempts(count=700, seconds=3600, gpu_seconds=100 * 3600, failures={"preempted": 700})
    lines = training(log)

    text = render(failed(record(), lines).changed(earlier_attempts=earlier), lines).text

    assert all(words in text for words in ("124.00", "1-700", "preempted (700)"))


def test_a_live_runs_latest_metrics_are_its_series_and_not_its_older_status(record, log):
    text = render_markdown(record().changed(metrics={"step": 2, "loss": 0.5}), training(log))

    assert "| loss | 0.125 | 1 |" in text
    assert "| step | 8 |" in text


def test_the_page_fetches_nothing_and_its_links_lead_somewhere(record, log):
    lines = training(log)

    page = as_html(failed(record(), lines), lines)

    targets = {f"#{attributes['id']}" for _, attributes in page.elements if "id" in attributes}
    assert "#rank-3" in {link["href"] for link in page.all("a")} <= targets
    assert not [tag for tag, attributes in page.elements if tag in ("script", "link") or "src" in attributes]
    assert [chart["aria-label"] for chart in page.all("svg")] == ["loss by step, from 1 to 0.125"]


@both
@pytest.mark.parametrize(
    "values", [[1], [2, 2], [0, 5e-324], [1.7e308, -1.7e308], [1, float("nan"), 2], [1e15, 1e15 + 1]]
)
def test_any_numbers_can_be_drawn(record, log, render, values):
    lines = log(*((0, json.dumps({"loss": value})) for value in values))

    assert "loss" in render(record(), lines).text


def test_bytes_that_are_not_text_do_not_spoil_the_file(record, log):
    assert b"ok" in render_html(record(), log((0, "\udcff\x00\x1b[31mok"))).encode()


def test_control_characters_are_replaced_wherever_users_text_appears(record, log):
    text = "gone\r\x1b[31ma\x00b\u202ec"
    lines = training(log, error=text)

    page = render_html(failed(record(), lines, text), lines)

    assert not set(page) & set("\r\x1b\x00\u202e")
    assert "<td>a\ufffdb\ufffdc</td>" in page


def test_jinja_is_not_imported_until_a_page_is_rendered():
    program = "import sys, mpiflow.cli, mpiflow.run; assert 'jinja2' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_huge_log_gives_a_small_page_that_says_how_much_it_shows(record):
    page = render_html(record(), (LogLine(1.8e9 + n, 1, 0, "x" * 1000) for n in range(20_000)))

    assert len(page) < 1_500_000
    assert "of 20,000 lines" in page


KILLED_ONCE = """
import json, os, pathlib, signal
resume = os.environ["MPIFLOW_RESUME_FROM"]
for step in (2, 3, 4) if resume else (1, 2, 3):
    print(json.dumps({"step": step, "loss": 1 / step}))
saved = pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"], "step-4" if resume else "step-1")
saved.mkdir()
(saved / "state").write_text("weights")
(saved / "_SUCCESS").touch()
if not resume:
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_real_runs_report_shows_its_restart(client):
    run = client.submit(MPIJob(name="twice", command=[sys.executable, "-c", KILLED_ONCE]))
    run.wait(timeout=120)

    page, markdown = Page(run.report_html()), run.report_markdown()

    assert "after 1 restart" in page.text
    assert "restarted in place after killed (1)" in page.text
    assert page.all("svg")[0]["aria-label"] == "loss by step, from 1 to 0.25"
    assert [len(line["points"].split()) for line in page.all("polyline")] == [3, 3]
    assert "killed: rank 0 was killed by SIGKILL" in markdown
    assert "| 1 | succeeded | step-1 |" in markdown


def test_the_lines_of_two_attempts_differ_by_their_dashes(record):
    histories = [MetricHistory(1), MetricHistory(2)]
    for step in range(4):
        histories[step // 2].add(step, 0, json.dumps({"step": step, "loss": step}))

    page = Page(report.render_html(run_view(record(), record().created), [], join_series(histories, 0)))

    assert len({line["stroke-dasharray"] for line in page.all("polyline")}) == 2
    assert "attempt 2" in page.text


def restarted_in_place(record, summary):
    """An hour after its submission it has trained for 30 minutes of the 50 since its admission."""
    ledger = Ledger()
    states = {"waiting": 0, "starting": 10, "training": 12, "redone": 22, "hung": 25, "restarting": 35}
    for state, minute in (*states.items(), ("training", 40)):
        ledger = ledger.enter(state, record.created + timedelta(minutes=minute))
    restart = Restart(time=record.created + timedelta(minutes=35), kind="hang", rank=3, worker=1, summary=summary)
    record = record.with_attempt(gpus=6, started=record.created + timedelta(minutes=10))
    return record.with_starts(restarts=(restart,), failures={"hang": 1}).changed(ledger=ledger, restarts=1)


@both
def test_a_report_shows_goodput_and_restarts_in_place(record, log, render):
    page = render(restarted_in_place(record(), HOSTILE), log())
    text = "".join(page.text.split())

    assert "Goodput60%" in text.replace(":", "")
    assert all(part in text for part in ("Training30m", "Queued10m", "Hung10m", "Redone3m", "Restarting5m"))
    assert f"hang: {HOSTILE}" in page.text
    assert not page.all("script")


def test_the_status_shows_goodput_and_restarts_in_place(record):
    run = restarted_in_place(record(), "rank 3 hung")

    *_, restart, goodput = status_text(run.status(run.created + timedelta(hours=1))).splitlines()

    assert restart.endswith(" ago: rank 3 hung (hang)")
    assert goodput == (
        "  Goodput:    60% (training 30m, queued 10m, starting 2m, restarting 5m, hung 10m, redone 3m); 5.00 GPU-hours"
    )
    assert "Goodput" not in status_text(record().status())
