"""The controller and a client read one launcher's log, and only the controller saves it."""

import base64
import gc
import json
import random
from pathlib import Path

import pytest

from mpiflow.backends.kubernetes.attempts import Attempts
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.backends.kubernetes.logs.attempt_log import CLIENT_MEMORY, CONTROLLER_MEMORY, AttemptLog, Position
from mpiflow.diagnosis.metric_history import join_series
from support.log_server import log_server
from support.records import record  # noqa: F401
from support.waiting import until

VERSION_2 = Path(__file__).parent / "samples/saved-log-v2.json"
RELEASED = Path(__file__).parents[3] / "compatibility/samples/0.1.0/configmaps/sample-kbet5dp3-1-log.json"


@pytest.fixture
def server():
    with log_server() as server:
        yield server


@pytest.fixture
def run(record):  # noqa: F811
    return record().changed(uid="the-run")


@pytest.fixture
def open_log(server, run):
    logs = []

    def make(memory=CLIENT_MEMORY):
        logs.append(AttemptLog(server.api(), run, 1, memory))
        return logs[-1]

    yield make
    for log in logs:
        log.close()


def control(log, server):
    """What one reconcile does, repeated until every launcher that has ended or gone is read."""

    def reconcile():
        log.read(server.pods(), server.pods)
        log.save(now=log.complete)
        return log.complete or any(launcher.phase == "Running" for launcher in server.launchers.values())

    until(reconcile, "the launchers' ends")


class Reader:
    def __init__(self, log, server):
        self.log, self.server, self.cursor, self.texts = log, server, "", []

    def poll(self, *, over=False):
        (self.log.seal if over else self.log.follow)(self.server.pods())
        for line, cursor in self.log.lines(Position.parse(self.cursor)):
            self.cursor = cursor
            self.texts.append(line.text)
        return self.texts


def metric_lines(steps, spike=None):
    return [f"[rank 0] {json.dumps({'step': step, 'loss': 99 if step == spike else 1 / (step + 1)})}" for step in steps]


def loss_of(log):
    [series] = join_series([log.history()], 0)
    return series


@pytest.mark.parametrize("seen", [True, False], ids=["read in part", "never seen"])
def test_a_client_gets_the_rest_of_a_deleted_pod_from_the_saved_log(server, open_log, seen):
    controller, client = open_log(CONTROLLER_MEMORY), Reader(open_log(), server)
    client.poll()
    launcher = server.launch()
    launcher.print("[rank 0] one")
    launcher.streamed = 1
    if seen:
        assert client.poll() == ["one"]
    launcher.print("[rank 0] two", "[rank 1] three")
    launcher.phase = "Failed"
    control(controller, server)
    server.delete(launcher)
    saved = json.dumps(server.saved)

    assert client.poll(over=True) == ["one", "two", "three"]
    assert json.dumps(server.saved) == saved


def test_after_a_preemption_a_client_waits_for_the_lines_that_only_the_controller_read(server, open_log):
    controller, client = open_log(CONTROLLER_MEMORY), Reader(open_log(), server)
    first = server.launch()
    first.print("[rank 0] one")
    first.streamed = 1
    control(controller, server)
    client.poll()
    first.print("[rank 0] two")
    first.phase = "Failed"
    controller.read(server.pods(), server.pods)
    server.delete(first)
    server.launch().print("[rank 0] three")

    assert client.poll() == ["one"]
    control(controller, server)
    assert until(lambda: client.poll()[1:], "the saved lines") == ["two", "three"]


def test_a_new_controller_whose_cache_lacks_the_launcher_still_reads_it_to_its_end(server, open_log):
    launcher, first, second = server.launch(), open_log(CONTROLLER_MEMORY), open_log(CONTROLLER_MEMORY)
    launcher.print("[rank 0] one")
    control(first, server)
    first.close()

    second.read([], server.pods)
    launcher.print("[rank 0] two")
    launcher.phase = "Succeeded"
    control(second, server)

    assert [line.text for line, _ in second.lines(Position())] == ["one", "two"]


def test_a_new_controller_saves_its_backlog_before_it_deletes_a_running_launcher(server, open_log):
    launcher, first, second = server.launch(), open_log(CONTROLLER_MEMORY), open_log(CONTROLLER_MEMORY)
    launcher.print("[rank 0] one")
    control(first, server)
    first.close()
    launcher.print("[rank 0] two")

    second.read(server.pods(), server.pods)
    second.save_before_deletion()
    second.close()
    server.delete(launcher)

    assert Reader(open_log(), server).poll(over=True) == ["one", "two"]


def test_a_new_controller_goes_on_from_the_saved_log_and_its_series(server, open_log):
    launcher, first = server.launch(), open_log(CONTROLLER_MEMORY)
    launcher.print(*metric_lines(range(15_000), spike=777))
    control(first, server)
    first.close()
    launcher.print(*metric_lines(range(15_000, 15_100)))
    viewer = Reader(open_log(), server)
    assert len(viewer.poll()) == loss_of(viewer.log).printed == 15_100
    launcher.phase, launcher.reads = "Succeeded", []

    control(open_log(CONTROLLER_MEMORY), server)
    server.delete(launcher)

    assert any("sinceTime" in query and query["follow"] == ["false"] for query in launcher.reads)
    late = Reader(open_log(), server)
    notice, *texts = late.poll(over=True)
    assert "left out" in notice
    assert len(set(texts)) == len(texts) < 15_000
    assert texts[-200:] == viewer.texts[-200:]
    loss = loss_of(late.log)
    assert (loss.printed, loss.points[0], loss.points[-1][0]) == (15_100, (0, 1), 15_099)
    assert (777, 99) in loss.points


def test_a_saved_log_fits_whatever_the_text_the_metrics_and_the_preemptions(server, open_log):
    controller, noise = open_log(CONTROLLER_MEMORY), random.Random(0)
    for start in range(12):
        launcher, last = server.launch(), start == 11
        for _ in range(400 if last else 1):
            launcher.print(f"[rank 0] {json.dumps({f'm{n}': noise.random() for n in range(100)})}")
        launcher.print(*(base64.b85encode(noise.randbytes(800)).decode() for _ in range(900 if last else 50)))
        launcher.phase = "Failed"
        control(controller, server)
        server.delete(launcher)

    [item] = server.saved.values()
    saved = saved_log.decode(item["data"], 1)
    assert len(json.dumps(item)) < 1_400_000
    assert len(saved.starts) == 9
    assert [series.printed for series in join_series([saved.history], 0)] == [411] * 100


def test_a_migrated_log_opens_and_its_series_come_from_its_lines(server, open_log, run):
    body = saved_log.from_config_map(json.loads(RELEASED.read_text()), run)
    assert (body["kind"], body["metadata"]["name"]) == ("TrainingRunLog", "sample-kbet5dp3-1-log")
    server.saved["sft-abc-1-log"] = body

    reader = Reader(open_log(), server)

    assert "[mpiflow] launch" in reader.poll(over=True)
    assert loss_of(reader.log).points == ((1, 0.3), (2, 0.2))


def test_the_sample_of_version_2_opens(server, open_log):
    server.saved["sft-abc-1-log"] = json.loads(VERSION_2.read_text())

    reader = Reader(open_log(), server)

    assert reader.poll(over=True)[-2:] == ['{"step": 2, "loss": NaN}', "done"]
    assert loss_of(reader.log).points == ((0, 1), (1, 99), (2, None))


def test_the_controller_holds_the_log_of_one_attempt(server, run):
    attempts = Attempts(server.api(), None, None, run, memory=CONTROLLER_MEMORY)
    launcher = server.launch()
    launcher.print("[rank 0] one")
    launcher.phase = "Failed"

    for number in range(1, 4):
        [(line, _)] = attempts.logs(run.with_attempt(number=number, step="collecting"), Position(number))
        assert line.attempt == number

    gc.collect()
    assert [log._attempt for log in gc.get_objects() if type(log) is AttemptLog and log._api is attempts._api] == [3]


def test_a_damaged_log_is_replaced(server, open_log, run):
    server.api().create(saved_log.RUN_LOG, saved_log.render(run, "sft-abc-1-log", "team", "H4sIAAAA"))
    server.launch().print("[rank 0] one")

    control(open_log(CONTROLLER_MEMORY), server)
    server.launchers.clear()

    assert Reader(open_log(), server).poll(over=True) == ["one"]
