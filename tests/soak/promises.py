"""The job of one run of the soak, and what mpiflow promises of it."""

import itertools
import time
from pathlib import Path

from mpiflow import Phase
from soak.admin import KINDS, is_live, trainjob_of
from soak.faults import NEW_ATTEMPTS, RESTARTS
from soak.published import Store, verified_inputs
from support.folders import contents

SHARD_BYTES = 200_000
CLEAN_UP_SECONDS = 180
"""For Kubernetes' own controllers, which back off for a while after a restart of the API server."""


class Promises:
    def __init__(self, space, admin, name, run, chance):
        self._space, self._admin, self._name, self._run = space, admin, name, run
        self._workspace = space.volume / name
        self._folder = self._workspace / "runs" / run
        self._data, self._results = Store(space, f"{name}/data"), Store(space, f"{name}/results")
        self._keep = chance.choice((None, None, 2))
        self._shard = chance.randbytes(SHARD_BYTES)
        self._dataset = {"shard": self._shard, "train.sh": Path(__file__).with_name("train.sh").read_bytes()}
        self._data.put(self._dataset)
        self._stored = set()
        self.posts = []
        """The time and the document of each call of the webhook."""

    def job(self):
        space = self._space
        return {
            "name": self._name,
            "image": space.image,
            "command": ["sh", "-c", f'exec sh "$MPIFLOW_DATASET/train.sh" {self._run}'],
            "workers": 2,
            "resources": {"gpus": 1},
            "grace_period": "5s",
            "hang_timeout": "10s",
            "max_restarts": 10,
            "workspace": f"{space.workspace}/{self._name}",
            "dataset": {"uri": f"{self._data.uri}/", "secret": space.secret},
            "checkpoints": {"to": self._results.uri, "keep": self._keep, "secret": space.secret},
        }

    def let_finish(self):
        (self._folder / "finish").touch()

    def let_save(self, allowed):
        """From the next start on."""
        if allowed:
            (self._folder / "barren").unlink()
        else:
            (self._folder / "barren").touch()

    def fall_silent(self, start):
        (self._folder / f"stuck-{start}").touch()

    def has_saved_since_start(self):
        words = (word for word, _ in reversed(self._ledger()))
        return "finished" in itertools.takewhile(lambda word: word != "start-0", words)

    def announced_restarts(self):
        return sum(log.read_bytes().count(b"[mpiflow] restart ") for log in self._folder.glob("logs/attempt-*.log"))

    def starts(self):
        """How often both ranks have started."""
        return min(len(self._steps("start-0")), len(self._steps("start-1")))

    def parts(self):
        """The metadata of its newest TrainJob and Workload, and of its live pods with their `node`."""
        found = {}
        for kind in ("trainjob", "workload"):
            if items := [item["metadata"] for item in self._admin.objects(f"{kind}s", self._run)]:
                found[kind] = max(items, key=lambda item: item["creationTimestamp"])
        for pod in self._admin.objects("pods", self._run):
            if trainjob_of(pod) and is_live(pod) and "deletionTimestamp" not in (metadata := pod["metadata"]):
                index = metadata["labels"]["batch.kubernetes.io/job-completion-index"]
                found["launcher" if "-launcher-" in metadata["name"] else f"worker-{index}"] = metadata | {
                    "node": pod["spec"].get("nodeName")
                }
        return found

    def is_settled(self):
        [run] = self._admin.objects("trainingruns", self._run)
        return run["status"].get("settled")

    def check(self):
        """What must hold at every moment. Gives what is published."""
        assert not (jobs := self._admin.duplicates.get(self._run)), f"These had live pods at once: {jobs}"
        assert len(self._admin.objects("trainingruns", f"{self._name}-")) <= 1, "The key has several runs."
        verified_inputs(self._workspace, [self._dataset])
        self._check_writers()
        self._check_resumes()
        finished = self._steps("finished")
        steps = range(1, len(self._steps("finishing")) + 4)  # The ranks go on saving meanwhile.
        meant = {f"step-{step}": self._save(step) for step in steps} | {"model": {"weights": self._weights("model")}}
        published = self._results.verified(meant)
        if not self._keep:
            assert self._stored <= set(published), f"The store has lost {self._stored - set(published)}."
            self._stored = {name for name in published if name.startswith("step-")}
        for step in finished[-1:] if self._keep is None else ():
            on_the_volume = contents(self._folder / f"checkpoints/step-{step}") == self._save(step)
            assert on_the_volume or f"step-{step}" in published, f"step-{step} is lost."
        return published

    def check_goodput(self, record):
        status = record.status()
        if status.goodput is None:
            assert not (record.phase.final and self.starts()), "It has trained, and has no goodput."
        else:
            assert 0 <= status.goodput <= 1, f"Its goodput is {status.goodput}: {status.time_split}"
            assert status.goodput or record.phase != Phase.SUCCEEDED, f"It kept no training: {status.time_split}"

    def check_no_ranks_are_left(self):
        pods = [pod for pod in self._admin.objects("pods", self._run) if trainjob_of(pod) and is_live(pod)]
        assert not pods, f"The run has ended, and these live on: {[pod['metadata']['name'] for pod in pods]}"

    def check_the_end(self, record, struck, freezes):
        """`struck` has the kinds of the faults."""
        cancelled, published = "cancel" in struck, self.check()
        assert record.phase == (Phase.CANCELLED if cancelled else Phase.SUCCEEDED), record.diagnosis
        restarts, attempts = sum(RESTARTS.get(kind, 0) for kind in struck), 1 + sum(k in NEW_ATTEMPTS for k in struck)
        causes = [(each.starts.failures, each.diagnosis and each.diagnosis.summary) for each in record.attempts]
        assert (len(record.attempts), record.restarts) == (attempts, restarts), f"{struck}: {causes}"
        hangs = sum(attempt.starts.failures.get("hang", 0) for attempt in record.attempts)
        assert hangs == struck.count("hang-rank"), f"{struck}: {causes}"
        assert not any(attempt.preemptions for attempt in record.attempts), "It counts a preemption, and had none."
        starts = 1 + restarts - struck.count("kill-stager-pod")
        for rank in (0, 1):
            seen = len(self._steps(f"start-{rank}"))
            assert seen == starts or (cancelled and (seen, starts) == (0, 1)), f"Rank {rank} started {seen} times."
        children = any(who.startswith("child") for _, who in self._lines("writers"))
        assert children or cancelled, "No child of a rank has written, so none could have been found out."
        self._check_the_store(published, cancelled)

        assert self.posts, f"The webhook was not called: {record.warnings}"
        assert {(post["run"], post["phase"]) for _, post in self.posts} == {(self._run, record.phase)}
        # A leader that is frozen as it creates a task, and thaws after the run's end, creates it once more.
        stale = any(record.attempt.ended.timestamp() < began < self.posts[0][0] < ended for began, ended in freezes)
        most = 1 + struck.count("kill-webhook-pod") + stale
        assert len(self.posts) <= most, f"The webhook was called {len(self.posts)} times."
        self._wait_until_none(lambda: self._in_use(helpers=not stale), "The run has ended, and still has")

    def check_nothing_is_left(self):
        def left():
            return [_title(kind, item) for kind in KINDS for item in self._admin.objects(kind, self._run)]

        self._wait_until_none(left, "The run is deleted, and has left")

    def _check_writers(self):
        """Once a start has written, no rank of an earlier one may, nor any child of such a rank."""
        for earlier, later in itertools.pairwise(self._lines("writers")):
            assert int(earlier[0]) <= int(later[0]), f"{later[1]} of start {later[0]} wrote during start {earlier[0]}."

    def _check_resumes(self):
        """A rank that dies as it finishes a save may or may not have finished it."""
        newest = {0}
        at_start, starts = [], {"start-0": 0, "start-1": 0}
        for word, step in self._ledger():
            if word in starts:
                starts[word] += 1
                if starts[word] > len(at_start):
                    at_start.append(newest)
                    newest = {step}
                assert step in at_start[-1], f"A rank resumed from step {step}, not from {at_start[-1]}."
            else:
                newest = {step} if word == "finished" else newest | {step}

    def _check_the_store(self, published, cancelled):
        stored = sorted(int(name.removeprefix("step-")) for name in published if name.startswith("step-"))
        last = max((*self._steps("finished"), *self._steps("start-0"), 0))
        last += last + 1 in self._steps("finishing") and last + 1 in stored
        wanted = list(range(1, last + 1))[-(self._keep or last) :]
        assert stored == wanted, f"The ranks finished {last} checkpoints, and the store has {stored}."
        assert cancelled or {"model", "logs"} <= set(published), f"The store has only {sorted(published)}."
        assert not (strays := self._results.strays()), f"The store has strays: {strays}"

    def _in_use(self, helpers):
        """Quota, live pods and, with `helpers`, what only a live run needs."""

        def holds_quota(workload):
            met = {
                each["type"] for each in workload.get("status", {}).get("conditions", ()) if each["status"] == "True"
            }
            return "Finished" not in met

        tests = {"workloads": holds_quota, "pods": is_live}
        if helpers:
            tests |= {"networkpolicies": bool, "jobs": lambda job: "mpiflow.dev/task" in job["metadata"]["labels"]}
        found = ((kind, item) for kind in tests for item in self._admin.objects(kind, self._run))
        return [_title(kind, item) for kind, item in found if tests[kind](item)]

    def _wait_until_none(self, find, complaint):
        deadline = time.monotonic() + CLEAN_UP_SECONDS
        while found := find():
            assert time.monotonic() < deadline, f"{complaint}: {found}"
            time.sleep(1.5)

    def _weights(self, step):
        return self._shard + f"{step}\n".encode()

    def _save(self, step):
        return {"weights": self._weights(step), "_SUCCESS": b""}

    def _ledger(self):
        return [(word, int(step)) for word, step in self._lines("ledger")]

    def _lines(self, name):
        file = self._folder / name
        return [line.split() for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def _steps(self, word):
        return [step for noted, step in self._ledger() if noted == word]


def _title(kind, item):
    return f"{kind}/{item['metadata']['name']}"
