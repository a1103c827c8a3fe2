"""Faults that strike a run while it trains. The ranks go on until told to finish, so each finds them running."""

import time
from contextlib import contextmanager

from soak import processes
from soak.faults import SECOND_FAULTS, Fault

_WORKERS = ("worker-0", "worker-1")
_EVERYTHING = {*_WORKERS, "launcher", "trainjob", "workload"}


class Training:
    def __init__(self, trial):
        self._trial, self._run, self._promises = trial, trial.id, trial.promises
        self._starts = 1

    def strike(self, fault):
        """Returns once the ranks run again, with the fault that struck."""
        trial, rank = self._trial, self._trial.chance.randrange(2)
        self.wait_for_ranks()
        if self._starts > 1:  # Or the ladder would take it for the last fault again.
            trial.wait(self._promises.has_saved_since_start, "a new checkpoint")
        time.sleep(trial.chance.uniform(0, 3))
        match fault.kind:
            case "kill-uploader-pod":
                trial.wait(lambda: processes.kill_task(self._run, ["upload"]), "its uploader")
            case "kill-sidecar":
                self._kill(processes.sidecar)
            case "kill-rank":
                with self._restart():
                    self._kill(processes.rank, rank)
            case "kill-mpirun":
                with self._restart():
                    self._kill(processes.mpirun)
            case "hang-rank":
                with self._restart():
                    trial.wait(lambda: processes.rank(self._run, rank), "its rank")[0].suspend()
                    self._promises.fall_silent(self._starts)
            case "kill-rank-with-no-controller":
                with self._restart(), trial.replicas.down():
                    self._kill(processes.rank, rank)
                    trial.wait(lambda: self._promises.starts() > self._starts, "a restart with no controller")
            case "delete-worker-pod" | "force-delete-worker-pod" | "delete-launcher-pod":
                with self._restart() as lost:
                    pod = "launcher" if "launcher" in fault.kind else _WORKERS[rank]
                    lost.add(self._delete(pod, force=fault.kind.startswith("force")))
            case "kill-node" | "cut-off-node":
                self._lose_node(trial.nodes.kill if fault.kind == "kill-node" else trial.nodes.cut_off, rank)
            case "crash-loop":
                self._climb_the_ladder(rank)
            case kind:
                assert kind in SECOND_FAULTS
                if not self._strike_twice(kind, rank):
                    return Fault("delete-worker-pod", fault.moment)
        return fault

    def wait_for_ranks(self):
        def started():
            record = self._trial.record()
            assert not record.phase.final, f"It is {record.phase} too early: {record.diagnosis}"
            return self._promises.starts() >= self._starts

        self._trial.wait(started, f"start {self._starts} of its ranks")

    @contextmanager
    def _restart(self):
        """The block causes one restart, and adds to the set what that must replace. All else must be kept."""
        before, lost = self._promises.parts(), set()
        assert before.keys() == _EVERYTHING, f"The ranks run, and it has only {sorted(before)}."
        yield lost
        self._starts += 1
        self.wait_for_ranks()
        after = self._promises.parts()
        replaced = {part for part in before if before[part]["uid"] != after[part]["uid"]}
        assert replaced == lost, f"Start {self._starts} has replaced {sorted(replaced)}, and not {sorted(lost)}."

    def _climb_the_ladder(self, rank):
        """Four faults with no checkpoint between them."""
        for replaced in ((), (), [_WORKERS[rank]], _EVERYTHING):
            with self._restart() as lost:
                self._promises.let_save(replaced is _EVERYTHING)
                self._kill(processes.rank, rank)
                lost.update(replaced)

    def _lose_node(self, lose, rank):
        """It has a worker and perhaps the launcher. Once it is back, it ends what is left of them."""
        parts, nodes = self._promises.parts(), self._trial.nodes
        node = parts[_WORKERS[rank]]["node"]
        with self._restart() as lost:
            lose(node)
            lost.update(name for name, part in parts.items() if part.get("node") == node)
        nodes.mend(node)
        nodes.count_gpus(node, 1)
        self._trial.wait(lambda: len(processes.agents(self._run, "worker")) == 2, "the node to end its old pods")

    def _strike_twice(self, kind, rank):
        """A worker is lost, and a second fault comes before its successor. Together they cost one restart.

        False if the successor came first. The sidecar is frozen meanwhile, so that the ranks cannot start too early.
        """
        run, announced = self._run, self._promises.announced_restarts()
        workers = processes.agents(run, "worker")
        with self._restart() as lost:
            lost.add(self._delete(_WORKERS[rank]))
            self._trial.wait(lambda: self._promises.announced_restarts() > announced, "a restart", closely=True)
            with processes.frozen(processes.sidecar(run)):
                if not set(processes.agents(run, "worker")) <= set(workers):
                    return False
                if kind == "kill-sidecar-in-restart":
                    self._kill(processes.sidecar)
                    return True
                is_launcher = kind == "delete-launcher-in-restart"
                ending = processes.agents(run, "launcher") if is_launcher else workers
                lost.add(self._delete("launcher" if is_launcher else _WORKERS[1 - rank]))
                self._trial.wait(lambda: not any(agent.is_running() for agent in ending), "its deleted pod to end")
        return True

    def _kill(self, find, *arguments):
        self._trial.wait(lambda: processes.kill(find(self._run, *arguments)), f"its {find.__name__}")

    def _delete(self, pod, force=False):
        self._trial.admin.delete("pods", self._promises.parts()[pod]["name"], force)
        return pod
