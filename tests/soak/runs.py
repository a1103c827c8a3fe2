"""One run on the cluster, under a set of faults. Its clients are `mpiflow run` processes behind a proxy."""

import json
import re
import subprocess
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil

from cluster.harness.machine import restart
from mpiflow.model.record import run_name
from soak.published import Store, verified_inputs
from support.api_proxy import EXPIRED, ApiProxy
from support.cluster_runs import PATIENCE, objects_of, shell_job, start_mpiflow
from support.folders import MIB
from support.waiting import until

STEPS, KEEP = 4, 2
TRAINING = f"""
echo started >> "$MPIFLOW_OUTPUT/rank-$RANK"
for step in $(seq {STEPS}); do
  saved=$MPIFLOW_CHECKPOINTS/step-$step
  if [ $RANK = 0 ]; then
    mkdir $saved && cp $MPIFLOW_DATASET/shard-$step $saved/weights && touch $saved/_SUCCESS || exit
  fi
  sleep 1
done
"""

# Requests that a fault may meet, and about how many of each a run makes.
WRITES = (r"^(POST|PUT|DELETE) (?!\S+/selfsubject)", 36)
READS = (r"^GET (?!.*watch=true)", 50)
WATCHES = ("watch=true", 5)
CREATES = {"configmaps": 1, "networkpolicies": 1, "jobs": 3, "trainingruntimes": 1, "trainjobs": 1}
UPDATES = (r"^(PUT|DELETE) \S+/(configmaps|jobs)/", 10)

_restarting = threading.Lock()


class RunTrial:
    WEIGHTS = {
        "kill-client": 5,
        "kill-stager-pod": 2,
        "kill-collector-pod": 2,
        "race-submitters": 2,
        "restart-api-server": 1,
        "restart-trainer": 1,
        "api-401": 3,
        "api-410": 3,
        "api-429": 3,
        "api-5xx": 4,
        "api-hang": 1,
        "lose-reply-to-create": 3,
        "lose-reply-to-update": 3,
    }
    _MOST = {"race-submitters": 1, "kill-stager-pod": 2, "kill-collector-pod": 2}
    """A run is created once, and gives up on a task that keeps dying."""

    @classmethod
    def hand(cls, pile):
        return [kind for at, kind in enumerate(pile) if pile[:at].count(kind) < cls._MOST.get(kind, 3)][:14]

    def __init__(self, space, name, folder, chance):
        self.space, self.name, self.folder, self.chance = space, name, folder, chance
        self.id = run_name(name, "the key")
        self.workspace = space.volume / name
        self.data, self.results = Store(space, f"{name}/data"), Store(space, f"{name}/results")
        self.dataset = {f"shard-{step}": chance.randbytes(MIB) for step in range(1, STEPS + 1)}
        self.meant = {
            f"step-{step}": {"weights": self.dataset[f"shard-{step}"], "_SUCCESS": b""} for step in range(1, STEPS + 1)
        } | {"model": {"rank-0": b"started\n", "rank-1": b"started\n"}}
        self.proxy = ApiProxy(space.kubeconfig, folder)
        self.clients, self.started, self.hunts, self.threads = {}, 0, [], []
        self.over = threading.Event()

    def play(self, hand):
        """Gives the faults that struck."""
        self.data.put(self.dataset)
        places = {"dataset": {"uri": f"{self.data.uri}/"}, "checkpoints": {"to": self.results.uri, "keep": KEEP}}
        places = {name: place | {"secret": self.space.secret} for name, place in places.items()}
        job = shell_job(self.space, self.name, TRAINING, workers=2, labels={"soak": self.name}, **places)
        job = job.merged({"workspace": f"{self.space.workspace}/{self.name}"})
        (self.folder / "job.json").write_text(json.dumps(job.to_dict()))
        armed = [(kind, self._arm(kind)) for kind in sorted(hand, key=lambda kind: kind != "race-submitters")]
        self._in_background(self._hunt)

        def struck():
            return [kind for kind, has_struck in armed if has_struck()]

        try:
            with self.proxy:
                for _ in range(1 + ("race-submitters" in hand)):
                    self._start_client()
                checked, deadline = [], time.monotonic() + 2 * PATIENCE
                while self._waiting():
                    assert time.monotonic() < deadline, f"The run is stuck after {struck()}."
                    if struck() != checked:
                        checked = struck()
                        self._check()
                    time.sleep(0.2)
        finally:
            self.over.set()
            for client in list(self.clients):
                client.kill()
                client.wait()
            for thread in self.threads:
                thread.join()
            (self.folder / "requests").write_text("\n".join([*self.proxy.requests, *map(str, self.proxy.faults)]))
        self._check_the_end()
        return struck()

    def _arm(self, kind):
        """Gives a function that says whether the fault has struck."""
        chance, done = self.chance, threading.Event()

        def at(*moments, **what):
            pattern, count = chance.choice(moments)
            return self.proxy.inject(pattern, skip=chance.randrange(count), **what)

        match kind:
            case "kill-client":
                at(WRITES, WRITES, READS, before=lambda: self._kill_clients(done))
            case "kill-stager-pod" | "kill-collector-pod":
                tasks = ["stage", "stage", "restore"] if kind == "kill-stager-pod" else ["upload", "collect"]
                self.hunts.append((chance.choice(tasks), chance.uniform(0, 0.5), done))
            case "race-submitters":
                at((r"^POST \S+/configmaps", 1), times=2, before=_meeting(done))
            case "restart-api-server" | "restart-trainer":
                daemon = "kube-apiserver" if kind == "restart-api-server" else "trainer-controller-manager"
                at(WRITES, before=lambda: self._in_background(self._restart, daemon, done))
            case "lose-reply-to-create" | "lose-reply-to-update":
                creates = [(rf"^POST \S+/{plural}", count) for plural, count in CREATES.items()]
                fault = at(*(creates if kind.endswith("create") else [UPDATES]), lose_reply=True)
                return lambda: fault.hits
            case _:
                if kind == "api-410":
                    fault = at(WATCHES, status=200, body=EXPIRED)
                elif kind == "api-hang":
                    fault = at(WRITES, READS, hang=True)
                else:
                    status = chance.choice((500, 502, 503, 504)) if kind == "api-5xx" else int(kind[-3:])
                    fault = at(WRITES, READS, times=chance.choice((1, 2, 6)), status=status)
                return lambda: fault.hits
        return done.is_set

    def _in_background(self, work, *arguments):
        self.threads.append(thread := threading.Thread(target=work, args=arguments))
        thread.start()

    def _restart(self, daemon, done):
        with _restarting:
            if not self.over.is_set():
                restart(daemon)
                done.set()
                self._as_admin(self.space.cluster.kubectl, "get", "--raw=/readyz")

    def _hunt(self):
        """Kills a task's process once it has used some processor time, which is as far on any machine."""
        while self.hunts and not self.over.wait(0.1):
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    words = process.cmdline() if process.name().startswith("python") else []
                    task = json.loads(words[4]) if words[2:4] == ["mpiflow_initializers", "task"] else {}
                    for hunt in self.hunts if task.get("run") == self.id else ():
                        kind, seconds, done = hunt
                        if task["kind"] == kind and sum(process.cpu_times()[:2]) >= seconds:
                            process.kill()
                            done.set()
                            self.hunts.remove(hunt)
                            break

    def _start_client(self):
        self.started += 1
        log = self.folder / f"client-{self.started}"
        behind = SimpleNamespace(namespace=self.space.namespace, kubeconfig=self.proxy.kubeconfig)
        with log.open("w") as file:
            arguments = ("run", self.folder / "job.json", "--key", "the key")
            self.clients[start_mpiflow(behind, *arguments, stdout=file, stderr=subprocess.STDOUT)] = log

    def _kill_clients(self, done):
        """The request that was on its way still reaches the server."""
        for client in list(self.clients):
            if client.poll() is None:
                client.kill()
                done.set()

    def _waiting(self):
        """Starts a client again, as an orchestrator would, if it was killed or could not submit."""
        for client, log in list(self.clients.items()):
            if (code := client.poll()) is None:
                continue
            del self.clients[client]
            said = log.read_text()
            assert "Traceback" not in said, said
            waited = re.search(rf"^{self.id}: [A-Z]", said, re.MULTILINE)
            assert code <= 0 or (code == 1 and not waited), f"A client gave up:\n{said}"
            if code:
                self._start_client()
        return self.clients

    def _as_admin(self, ask, *arguments):
        """Sits out a restart of the API server."""

        def answer():
            try:
                return [ask(*arguments)]
            except RuntimeError as error:
                (self.folder / "last-kubectl-error").write_text(str(error))
                time.sleep(1)
                return []

        return until(answer, "the API server", PATIENCE)[0]

    def _objects(self, kinds):
        return self._as_admin(self.space.get, kinds, None, f"soak={self.name}")

    def _check(self):
        """What must hold at every moment. Gives what is published."""
        found = self._objects("configmaps,trainjobs")
        records = [item for item in found if item["metadata"]["labels"].get("mpiflow.dev/holds") == "record"]
        trainjobs = [item["metadata"]["name"] for item in found if item["kind"] == "TrainJob"]
        assert len(records) <= 1, "The key has several runs."
        assert len(trainjobs) <= 1, f"The key has several jobs: {trainjobs}"
        return verified_inputs(self.workspace, [self.dataset]), self.results.verified(self.meant)

    def _check_the_end(self):
        inputs, published = self._check()
        assert len(inputs) == 1
        assert sorted(published) == ["logs", "model", *(f"step-{STEPS - age}" for age in reversed(range(KEEP)))]
        assert self.results.strays() == []

        def live_pods():
            return [pod for pod in self._objects("pods") if pod["status"]["phase"] not in ("Succeeded", "Failed")]

        until(lambda: not live_pods(), f"the pods of {self.id} to end")
        self._as_admin(self.space.kubectl, "delete", "configmap", self.id, "--ignore-not-found")
        deadline = time.monotonic() + PATIENCE
        while left := self._as_admin(objects_of, self.space, self.id):
            assert time.monotonic() < deadline, f"Left behind: {left}"
            time.sleep(1)


def _meeting(done):
    """Holds one submitter's request until the other's has come, for less time than a client waits."""
    barrier = threading.Barrier(2, action=done.set, timeout=30)

    def meet():
        with suppress(threading.BrokenBarrierError):
            barrier.wait()

    return meet
