"""Converts the top level of an MPIJob: its name, its policies, its two replicas, and the ranks' variables."""

import re

from mpiflow.convert import launch_line, mpirun, rank_count
from mpiflow.convert.pods import Pod
from mpiflow.convert.reader import Reader
from mpiflow.convert.result import Result
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob
from mpiflow.job.command import simple_commands
from mpiflow.job.launchers import programs
from mpiflow.job.shell_words import Word
from mpiflow.job.units import quoted
from mpiflow.job.user_manifest import LAST_APPLIED, PRIORITY_LABEL, QUEUE_LABEL, default_fields

_KUEUE_LABELS = {QUEUE_LABEL: "scheduling.queue", PRIORITY_LABEL: "scheduling.priority"}
_ADDED_BY_A_CLUSTER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_RETENTION = "The site's keep_pods and keep_records say how long a finished run is kept."
_NOT_CARRIED = {
    **dict.fromkeys(("cleanPodPolicy", "ttlSecondsAfterFinished"), _RETENTION),
    "sshAuthMountPath": "mpiflow sets up SSH.",
    "mpiImplementation": "mpiflow detects the MPI from the image's mpirun.",
    "launcherCreationPolicy": "mpirun always waits for the workers.",
    "suspend": "A run starts when it is submitted, or when its queue admits it.",
}


def convert_mpijob(manifest: Reader) -> tuple[MPIJob, list[str]]:
    result, spec = Result(), manifest.section("spec")
    for key in ("apiVersion", "kind", "status"):
        manifest.take(key)
    _metadata(manifest.section("metadata"), result)
    _policies(spec, result)

    replicas = spec.section("mpiReplicaSpecs")
    launcher_replica, worker_replica = replicas.section("Launcher"), replicas.section("Worker")
    if not launcher_replica or not worker_replica:
        raise BadInput(f"{replicas.path} needs a Launcher and a Worker. Add them, or check the indentation.")
    launcher_replica.take("replicas")  # The MPI Operator allows only 1.
    workers = worker_replica.count("replicas", 1)
    if spec.text("runLauncherAsWorker") == "true":
        workers += 1
        result.note(spec.at("runLauncherAsWorker"), "The launcher runs no ranks, so there is one more worker.")
    launcher, worker = Pod("launcher", launcher_replica, result), Pod("worker", worker_replica, result)

    at_run_time = [source["name"] for source in launcher.env_sources]
    line = launch_line.find(launcher.command, launcher.env, launcher.main.text("workingDir"), workers, at_run_time)
    ranks = mpirun.parse(line, result)
    slots = spec.count("slotsPerWorker", 1)
    if not workers or not slots:
        raise BadInput("The MPIJob has no workers or no slots. Set Worker.replicas and slotsPerWorker to 1 or more.")
    if inner := next(filter(None, map(programs.find, simple_commands(ranks.command))), None):
        raise BadInput(
            f"{rank_count.WHERE} starts {inner.launcher}, which starts ranks of its own. Write a job file with "
            f"the line of {inner.launcher} as its `command`."
        )
    result.job = result.job.merged({"command": ranks.command})
    if line.left_out:
        parts = "".join(f"\n    {part[:100]}{'...' * (len(part) > 100)}" for part in line.left_out)
        result.drop(launcher.main.at("command"), f"mpiflow waits for the workers and runs only mpirun, without:{parts}")
    _variables(launcher, worker, line, ranks, result)
    _image_and_command(launcher, worker, result)
    launcher.convert()
    worker.convert()
    rank_count.fit(ranks.count, workers, slots, result)
    for path, _ in manifest.unread():
        result.drop(path, "A job has nothing like it, or it is misplaced in the manifest.")
    return result.job, result.notes


def _metadata(metadata: Reader, result: Result) -> None:
    given = metadata.text("name") or metadata.text("generateName").rstrip("-")
    name = default_fields({"kind": "MPIJob", "metadata": {"name": given}})["name"]
    result.set(metadata.at("name"), "name", name)
    if name != given:
        result.note(metadata.at("name"), f"{quoted(given)} cannot be a job's name, so it is {name}.")
    if namespace := metadata.text("namespace"):
        result.drop(metadata.at("namespace"), f"Submit with `mpiflow run -n {namespace}`.")
    for key, value in metadata.section("labels").rest().items():
        field = _KUEUE_LABELS.get(key)
        result.set(metadata.at(f"labels.{key}"), field or "labels", value if field else {key: value})
    metadata.section("annotations").take(LAST_APPLIED)
    for key in _ADDED_BY_A_CLUSTER:
        metadata.take(key)


def _policies(spec: Reader, result: Result) -> None:
    policy = spec.section("runPolicy")
    result.set(policy.at("activeDeadlineSeconds"), "timeout", policy.take("activeDeadlineSeconds"))
    if (limit := policy.take("backoffLimit")) is not None:
        result.set(policy.at("backoffLimit"), "max_restarts", limit)
        result.note(
            policy.at("backoffLimit"), "As max_restarts, it covers infrastructure faults and not the program's."
        )
    for key in policy.section("schedulingPolicy").rest():
        result.drop(policy.at(f"schedulingPolicy.{key}"), "Set scheduling.gang, with its queue and priority.")
    result.drop_keys(spec, _NOT_CARRIED)
    result.drop_keys(policy, _NOT_CARRIED)


def _variables(launcher: Pod, worker: Pod, line: launch_line.LaunchLine, ranks: mpirun.Ranks, result: Result) -> None:
    """A job has one set of variables, for its launcher and its ranks alike."""
    chosen = {name: Word(value) for name, value in worker.env.items()}
    for name, word in (*line.env.items(), *ranks.env.items()):
        if name in worker.env and word.text != worker.env[name]:
            reached = name in ranks.env or name in ranks.passed
            result.note(
                f"env.{name}", f"It has two values. The job has the {'mpirun line' if reached else 'worker'}'s."
            )
            if not reached:
                continue
        chosen[name] = word
    for name, word in chosen.items():
        where, value = f"env.{name}", word.text
        own_name = (f"${name}", f"${{{name}}}", f"$({name})")
        if name.startswith("OMPI_ALLOW_RUN_AS_ROOT"):
            result.drop(where, "Pods never run as root.")
        elif word.source:
            result.drop(where, "Only the running script knows its value. Set it in full under env, or in the image.")
        else:
            result.set(where, "env", {name: value})
            if any(item in own_name for item in value.split(":")):
                result.note(
                    where, f"Kubernetes never expanded ${name} in it. The ranks now get the image's value there."
                )
    if from_image := sorted(ranks.passed - chosen.keys() - {each["name"] for each in launcher.env_sources}):
        result.note(
            rank_count.WHERE, f"It passes on {', '.join(from_image)}. Ranks now get the value that a worker has."
        )
    referred = re.findall(r"\$\((\w+)\)", " ".join([*result.job.command, *result.job.env.values()]))
    for name in sorted({each["name"] for each in launcher.env_sources + worker.env_sources} & set(referred)):
        result.note(f"$({name})", f"It is no longer expanded. Run the command with `sh -c`, and write ${name} there.")


def _image_and_command(launcher: Pod, worker: Pod, result: Result) -> None:
    result.set(worker.main.at("image"), "image", worker.image)
    if not result.job.image:
        result.note("image", "The job has none. Set it before running on a cluster.")
    if launcher.image != worker.image:
        result.drop(launcher.main.at("image"), f"The launcher runs the workers' image, and not {launcher.image}.")
    if worker.command:
        result.drop(
            worker.main.at("command"), f"mpiflow starts sshd by itself, in place of: {' '.join(worker.command)}"
        )
