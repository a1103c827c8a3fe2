"""The launcher's agent: it starts the ranks, keeps their log, and after a fault starts them again in place.

connect -> choose the checkpoint -> launch -> watch -> finish -> succeeded, failed or terminated
   ^------------------------------ a restart ------------'
"""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from mpiflow.agent import idle_gpus, processes
from mpiflow.agent.event_files import EventFiles, is_event_file
from mpiflow.agent.events import PREFIX, read_event
from mpiflow.agent.gang import Gang, Peer
from mpiflow.agent.hangs import report
from mpiflow.agent.hangs.watch import Watch, newest_file
from mpiflow.agent.link import SILENCE_SECONDS, Link, Message
from mpiflow.agent.log import Log
from mpiflow.agent.pipes import Output
from mpiflow.agent.recovery import Recovery
from mpiflow.agent.settings import Settings
from mpiflow.agent.start import Start
from mpiflow.agent.state import AttemptFiles, State
from mpiflow.agent.tasks import essential
from mpiflow.agent.worker import KILL_SECONDS

Outcome = Literal["succeeded", "failed", "terminated"]
T = TypeVar("T")

_PREEMPTION_SECONDS = 3, 12
"""In a preemption a worker may get SIGTERM before the launcher does. It waits for its own: first before it calls the
worker lost, and then before it fails, which would fail the whole TrainJob."""
_LAST_READ_SECONDS = 8
"""For event files, in a pod that is about to be killed."""
_ALL_OVER_TCP = {"FI_PROVIDER": "tcp", "NCCL_IB_DISABLE": "1"}
"""In libfabric and NCCL each rank picks its own transport, and ranks that pick different ones never connect."""


class Host(Protocol):
    """What differs between a pod and a local run."""

    @property
    def agents(self) -> int:
        """How many workers' agents there are."""

    @property
    def has_mpirun(self) -> bool: ...

    @property
    def fence_seconds(self) -> float:
        """How long a worker that is cut off takes to stop its ranks, once the workspace shows a later start."""

    async def connect(self, index: int) -> Link:
        """Raises `OSError`, with the reason as the log should give it."""

    def prepare(self, moved: dict[int, str]) -> Message:
        """What `Worker.prepare` gets before each start. It has at least `env`."""

    def start_mpirun(self, arguments: list[str], output: int) -> processes.Child: ...

    async def end_mpirun(self) -> None:
        """Once the ranks are gone. Nothing of mpirun's may be left, since it could still start one."""


@dataclass
class Launcher:
    settings: Settings
    folder: Path
    host: Host
    log: Log
    recovery: Recovery

    def __post_init__(self) -> None:
        self.start = self._new_start()
        self._gang = Gang(self.host.agents, self._on_message)
        self._files = AttemptFiles(self.settings.outcome_file)
        self._state = State(restarts=self.settings.restarts)
        self._terminated = False
        self._fenced_at = 0.0
        """From then on, no rank of an earlier start can be writing."""
        self._watch: Watch | None = None
        self._event_files: EventFiles | None = None

    async def run(self) -> Outcome:
        """Runs the attempt until no rank is left. The caller then calls `end`."""
        await self._take_over(await asyncio.to_thread(self._files.state))
        self._fence((await asyncio.to_thread(self._files.previous().state)).fence)
        await self._connect(self.settings.connect_timeout)
        held = [State.of(state) for peer in self._gang.live if (state := peer.replies["hello"]["state"])]
        if (held or (self._state.fence and not self._state.terminated)) and not self._interrupted():
            await self._take_over(max(held, key=lambda state: state.starts, default=self._state))
            self.note("fault kind=launcher-lost -- the launcher's pod was replaced")
            if not await self._restart():
                return "terminated" if self._terminated else "failed"
        elif self._state.fence and not self._interrupted():
            await self._supersede()
        while True:
            clean = await self._run_ranks()
            start = self.start
            if start.all_ended_well:
                return "succeeded"
            if start.terminated_worker is not None and not await self._is_terminated(_PREEMPTION_SECONDS[0]):
                self.note(f"fault kind=worker-lost worker={start.terminated_worker} -- its pod was told to stop")
            if start.final or not (clean and start.launched and await self._restart()):
                patience = 0 if start.terminated_worker is None else _PREEMPTION_SECONDS[1]
                return "terminated" if await self._is_terminated(patience) and not start.final else "failed"

    async def end(self, outcome: Outcome) -> None:
        """A terminated attempt's outcome is logged, but not stored: after a preemption it goes on."""
        saved = await asyncio.to_thread(newest_file, Path(self.settings.checkpoints), is_event_file)
        code = self.start.code or int(outcome == "failed" and self.start.mpirun_code is None)
        ending = outcome if outcome == "terminated" else f"{outcome} code={code}"
        self.note(f"end outcome={ending}" + (f" saved={saved:.3f}" if saved else ""))
        await self.log.flush()
        await asyncio.to_thread(self._files.save, self._state, None if outcome == "terminated" else outcome)

    def is_replaced(self) -> bool:
        """Whether the run has gone on or ended without it, as when its node is cut off. Call it in a thread."""
        return self._files.is_over() or 0 < self._state.launcher < self._files.state().launcher

    def terminate(self, grace_period: float | None = None) -> None:
        self._terminated = True
        if self._state.fence and not self._state.terminated:
            self._state.terminated = True
            essential(asyncio.to_thread(self._files.save, self._state))  # It may be killed before its end.
        self._stop(grace_period)

    def give_up(self, kind: str, message: str) -> None:
        """End the attempt for a limit that has run out. The ranks get their grace period."""
        if not (self.start.final or self._terminated):
            self.start.final = True
            self._fault_with_grace(f"fault kind={kind} -- {message}")

    def note(self, text: str) -> None:
        self._say(PREFIX + text)

    async def stacks(self) -> Message:
        samples = await self._sample(deep=True) if self.start.started and not self.start.finishing else []
        return report.summarise(samples) if samples else {"error": "No rank is running just now."}

    def _new_start(self) -> Start:
        return Start(self.settings.world_size, direct=not self.host.has_mpirun)

    async def _take_over(self, known: State) -> None:
        began = self._state.launcher or max(time.time(), known.launcher + 1e-3)  # Nodes' clocks may differ.
        self._state = known if known.starts > self._state.starts else self._state
        self._state.launcher = began
        await asyncio.to_thread(self._files.save, self._state)

    async def _supersede(self) -> None:
        """Tells the workers of the last start, if any are left, to kill their ranks."""
        self._state.starts += 1
        await asyncio.to_thread(self._files.save, self._state)
        self._fence(self._state.fence)

    def _fence(self, seconds: float) -> None:
        self._fenced_at = max(self._fenced_at, time.monotonic() + seconds)

    def _interrupted(self) -> bool:
        return self.start.failed or self.start.stopping

    async def _is_terminated(self, patience: float) -> bool:
        return await self._gang.until(lambda: self._terminated, patience)

    async def _unless(self, condition: Callable[[], bool], work: Coroutine[Any, Any, T]) -> T | None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._gang.wake())
        try:
            await self._gang.until(lambda: task.done() or condition())
            return task.result() if task.done() else None
        finally:
            task.cancel()

    async def _connect(self, patience: float) -> None:
        deadline = time.monotonic() + patience

        async def connect(index: int) -> None:
            while True:
                try:
                    link = await self.host.connect(index)
                    if hello := await link.receive():
                        return self._gang.add(index, link, hello)
                    link.close()
                    raise ConnectionResetError(f"Could not connect to worker {index}: it closed the connection")
                except OSError as error:
                    if time.monotonic() > deadline:
                        self._say(str(error))
                        kind = "worker-lost" if index in self._gang.peers else "ssh-failed"
                        return self.note(f"fault kind={kind} worker={index} -- the launcher could not connect to it")
                await asyncio.sleep(0.25)

        async def connect_all() -> None:
            await asyncio.gather(*map(connect, self._gang.missing))

        while self._gang.missing and not self._interrupted():
            await self._unless(self._interrupted, connect_all())

    async def _run_ranks(self) -> bool:
        """One start, to its end. False if a process is left that SIGKILL did not end."""
        resumed: Message | None = None
        while not self._interrupted() and (resumed is None or self._gang.missing):
            await self._connect(self.settings.launcher_timeout)
            if not self._interrupted():
                resumed = await self._unless(self._interrupted, self._choose_checkpoint())
        self.recovery.close()
        if resumed is None or self._interrupted():
            return True
        event_files = self._event_files = EventFiles(self.settings, self.log, self.recovery.another())
        await event_files.begin()
        await self._launch(resumed)
        mpirun = None if self._interrupted() else self._start_ranks()
        watches = [asyncio.create_task(watch()) for watch in (self._watch_for_hangs, self._watch_for_idle_gpus)]
        await self._gang.until(self._is_over)
        self.start.finishing, self._watch = True, None
        for watching in watches:
            watching.cancel()
        self._state.seconds = self._seconds_run()
        event_files.pause()
        clean = await self._finish(mpirun)
        await event_files.finish(_LAST_READ_SECONDS if self._terminated else None)
        return clean

    async def _choose_checkpoint(self) -> Message:
        await asyncio.sleep(self._fenced_at - time.monotonic())
        answer = await self.recovery.ask("resume")
        if answer.get("lost"):
            self.note("fault kind=launcher-lost -- the process that chooses the checkpoint was killed")
        elif error := answer.get("error"):
            self.note(f"fault kind=staging-failed -- {error}")
        return answer

    async def _launch(self, resumed: Message) -> None:
        name, saved = resumed["checkpoint"], resumed["saved"]
        self._state.starts += 1
        self._state.restarts += self.start.is_restart
        self._state.fence, self._state.terminated = self.host.fence_seconds, self._terminated
        self.start.launched = time.monotonic()
        self.log.forget()
        self.note(f"launch restarts={self._state.restarts}")
        for reason in resumed["skipped"]:
            self.note(f"skipped -- {reason}")
        self.note(f"resume checkpoint={name}" + (f" saved={saved:.3f}" if saved else ""))
        fabric = _ALL_OVER_TCP if self.settings.rdma == "optional" and self._gang.has_mixed_fabric else {}
        for peer in self._gang.live:
            peer.replies.clear()
        await asyncio.to_thread(self._files.save, self._state)
        message = self.host.prepare(self._gang.moved)
        message["env"] |= fabric
        message["env"]["MPIFLOW_RESUME_FROM"] = os.path.join(self.settings.checkpoints, name) if name else ""
        self._gang.send("prepare", state=vars(self._state), direct=self.start.direct, **message)
        await self._gang.until(lambda: self._gang.have_sent("ready") or self._interrupted())

    def _start_ranks(self) -> Output | None:
        """Returns mpirun's output, if there is an mpirun."""
        if self.start.direct:
            self._gang.send("run")
            return None
        start, output = self.start, Output(partial(self.log.write, None), self.log.has_room)
        arguments = [*self.settings.mpirun_arguments, "/bin/sh", str(self.folder / "rank.sh")]

        def on_end(ended: "asyncio.Future[int]") -> None:
            if not start.finishing:
                start.mpirun_code = ended.result()
                self._gang.wake()

        self.host.start_mpirun(arguments, output.writable).ended.add_done_callback(on_end)
        return output

    async def _watch_for_hangs(self) -> None:
        await self._gang.until(lambda: self.start.started)
        settings = self.settings
        folders = Path(settings.checkpoints), Path(settings.output)
        limits = settings.hang_timeout, settings.stall_timeout
        self._watch = Watch(*limits, settings.world_size, folders, self._sample, self._say)
        try:
            fault = await self._unless(self._interrupted, self._watch.run())
        except Exception as error:  # Training does not depend on it.
            self.note(f"warning -- Hangs are not detected until the ranks next start: {error!r}")
            return
        if fault is None:
            return
        # Ranks that hang would not finish a save, and one that SIGTERM began could tear the last.
        if fault.startswith("fault kind=stall"):
            self._fault_with_grace(fault)
        else:
            self.note(fault)

    async def _watch_for_idle_gpus(self) -> None:
        if self.settings.gpus and self.settings.idle_gpus_after:
            await self._gang.until(lambda: self.start.started)
            await idle_gpus.watch(self._gang, self.settings.gpus, self.settings.idle_gpus_after, self.note)

    async def _sample(self, deep: bool) -> list[Message]:
        found = {sample["rank"]: sample for sample in await self._gang.sample(deep)}
        live = (rank for rank in range(self.settings.world_size) if rank not in self.start.exits)
        samples = (found.get(rank, {"rank": rank, "state": "unknown"}) for rank in live)
        return [sample | {"worker": sample["rank"] // self.settings.slots} for sample in samples]

    def _seconds_run(self) -> float:
        return self._state.seconds + time.monotonic() - (self.start.launched or time.monotonic())

    def _is_over(self) -> bool:
        if self.settings.timeout is not None and self._seconds_run() >= self.settings.timeout:
            self.give_up("timeout", "the job's timeout ran out")
        each = self.settings.world_size // self._gang.size
        gone = self._gang.missing if self.start.stopping else ()
        return self.start.is_over({index * each + slot for index in gone for slot in range(each)})

    async def _finish(self, mpirun: Output | None) -> bool:
        start, gang = self.start, self._gang
        if mpirun:
            mpirun.mute()  # It would report the ranks that are now killed as failures.
        gang.send("finish")
        # Long enough for a worker on a lost node to count as gone, so that it is replaced within this attempt.
        answered = await gang.until(lambda: gang.have_sent("finished"), KILL_SECONDS + SILENCE_SECONDS)
        if mpirun:
            await self.host.end_mpirun()
            mpirun.close()
        if start.all_ended_well and len(start.exits) < start.world_size:
            ran = f"only {len(start.exits)} of {start.world_size} ranks ran to their end"
            self.note(f"fault kind=wrong-world-size -- mpirun exited 0, but {ran}")
        elif (start.mpirun_code or 0) < 0 and not self._interrupted():
            self.note(f"fault kind=launcher-lost -- mpirun was killed by signal {start.code - 128}")
        stuck = [peer.index for peer in gang.peers.values() if not peer.replies.get("finished", {}).get("clean", True)]
        if stuck:
            self._say(
                f"mpiflow: a process on worker {stuck[0]} outlived SIGKILL, so the ranks cannot start there again"
            )
        if not stuck and all("finished" in peer.replies for peer in gang.peers.values()):
            self._state.fence = 0
        for peer in gang.live:
            if "terminated" in peer.replies:
                gang.drop(peer)
        return answered and not stuck

    async def _restart(self) -> bool:
        """Decide, and wait. False if the attempt ends instead."""
        state = self._state
        question = {"job": self.settings.job, "lines": self.log.evidence(), "state": vars(state)}
        answer = await self._unless(lambda: self._terminated, self.recovery.ask("decide", **question))
        if not answer or not answer.get("restart") or self.start.final or self._terminated:
            return False
        self.start = self._new_start()
        self.start.is_restart = True
        state.checkpoint, state.repeats = answer["checkpoint"], answer["repeats"]
        await self._supersede()
        cause = "".join(f" {key}={answer[key]}" for key in ("kind", "rank", "worker") if answer[key] is not None)
        self.note(f"restart number={state.restarts + 1}{cause} wait={answer['wait']:.0f} -- {answer['summary']}")
        if answer["replace"] and (peer := self._gang.peers.get(answer["worker"])) and not peer.closed:
            self._say(f"mpiflow: the fault repeats with no new checkpoint, so worker {peer.index} gets a new pod")
            peer.link.send("retire")
            await self._gang.until(lambda: peer.closed, KILL_SECONDS)
        await self._gang.until(self._interrupted, answer["wait"])
        return True

    async def _on_message(self, peer: Peer, message: Message) -> None:
        running = self.start.launched and "finished" not in peer.replies
        match message["kind"]:
            case "lines":
                self.log.write(message["rank"], message["lines"])
                if self._watch:
                    self._watch.printed()
                await self.log.has_room()
            case "event_files" if self._event_files:
                self._event_files.add(message["files"])
            case "say":
                self._say(message["text"])
            case "terminated" if running and not self.start.finishing and not self._terminated:
                if self.start.terminated_worker is None:
                    self.start.terminated_worker = peer.index
                self._stop()
            case "closed" if running and not self._terminated and "terminated" not in peer.replies:
                self._fault_with_grace(f"fault kind=worker-lost worker={peer.index} -- the connection to it ended")

    def _say(self, text: str) -> None:
        self.log.say(text)
        if not (event := read_event(text)):
            return
        rank, size = event.number("rank"), self.settings.world_size
        if event.name == "start" and (event.number("size") != size or rank in self.start.started):
            told = f"rank {rank} of {event.number('size')}"
            self.note(f"fault kind=wrong-world-size -- {size} ranks were asked for, but mpirun started {told}")
        self.start.add(event)
        self._gang.wake()

    def _fault_with_grace(self, fault: str) -> None:
        self.log.say(PREFIX + fault)
        self._stop()
        self.start.failed = True

    def _stop(self, grace_period: float | None = None) -> None:
        if not (self.start.stopping or self.start.finishing):
            self.start.stop(self.settings.grace_period if grace_period is None else grace_period)
            self.note("stopping")
            self._gang.send("stop")
        self._gang.wake()
