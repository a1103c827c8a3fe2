"""Scheduled retraining as steps: plan, train, score, promote.

Each step takes and returns data that survives JSON, and may be repeated, so an orchestrator can run each as a task.
"""

import contextlib
import glob
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any, Literal

from mpiflow.client import Client
from mpiflow.errors import BadInput, InvalidJob, JobFailed, MpiflowError
from mpiflow.job import MPIJob, Registry, Source, from_form, input_names, parse_source, uris
from mpiflow.lifecycle import local_code
from mpiflow.model.record import SCORING_LABEL
from mpiflow.model.status import Data, Phase, Registration, StagedInput
from mpiflow.run import OnLog, Run
from mpiflow.workflows import image_digests
from mpiflow_initializers.models.promotion import Candidate, is_new_base
from mpiflow_initializers.progress import some
from mpiflow_initializers.staging.archive import UPLOAD

Score = float | str | Mapping[str, Any] | None

_FINGERPRINT_LABELS = {
    "code": "the code",
    "dataset": "the dataset",
    "model": "the base model",
    "holdout": "the holdout",
    "image": "the image",
    "scoring_image": "the scoring's image",
    "job": "the job",
    "start": "warm_start",
    "scoring": "the scoring",
}
_HOLDOUT_FILES = ("/holdout", "/holdout.*")
_NO_HOLDOUT = "There is no holdout, so the scoring gets no $MPIFLOW_DATASET."
_GIVE_A_HOLDOUT = "Set holdout to the data to score on. To score on the training data, set it to the dataset's URI."


class Plan(Data, frozen=True):
    """Whether to train, and everything that the later steps need, pinned."""

    format: int = 1
    train: bool
    reason: str
    job: MPIJob
    """The job to train: its inputs pinned by digest, and for a warm start its model the current one."""
    inputs: dict[str, StagedInput]
    fingerprint: dict[str, str]
    pointer: str
    secret: str | None
    version: int | None
    """The pointer's current version."""
    rival: Source | None
    """The model to beat: the current one, else the base model, else none."""
    scoring: MPIJob
    """The scoring job, without its model."""
    metric: str
    mode: Literal["min", "max"]
    margin: float
    registry: Registry | None = None
    """The job's `register`. It is taken out of `job`, so that only a promoted model is registered."""


class Scores(Data, frozen=True):
    """None stands for a score that is missing or not a finite number."""

    candidate: float | None
    current: float | None = None


class Promotion(Data, frozen=True):
    """The decision on a candidate. `version`, `model` and `digest` are what the pointer names now."""

    promoted: bool
    reason: str
    pointer: str
    version: int | None
    model: str | None
    digest: str | None
    candidate_score: float | None
    current_score: float | None
    registration: Registration | None = None
    """Of a promoted model, if the job has `register`. A registry that fails does not fail the promotion."""


def plan(
    client: Client,
    job: MPIJob,
    pointer: str,
    *,
    score_command: Sequence[str] | str,
    metric: str,
    mode: str = "max",
    margin: float | str = 0.0,
    holdout: Source | Mapping[str, Any] | str | None = None,
    score_overrides: Mapping[str, Any] | str | None = None,
    secret: str | None = None,
    compare_with_base: bool = True,
    warm_start: bool = True,
    force: bool = False,
    on_log: OnLog | None = None,
) -> Plan:
    """Stages the inputs, and decides to train unless they and the job are those of the last trained run."""
    pointer, secret, metric = _pointer(pointer), secret or job.store_secret, metric.strip()
    if mode not in ("min", "max"):
        raise BadInput(f"mode: {mode!r} is not a choice. Use max if a higher score is better, else min.")
    margin = _margin(margin)
    registry = job.register
    job = _without_pointer(job.model_copy(update={"register": None}), pointer, warm_start=warm_start)
    scoring = _scoring_job(job, score_command, score_overrides, parse_source(holdout) if holdout else None)
    _check(job, scoring, metric, pointer)
    job = _without_holdout(job, scoring.dataset)

    state = client.call("pointer.show", {"pointer": pointer}, secret=secret, job=job)
    # Each source is staged once, so that training and scoring pin the same content even if it changes meanwhile.
    job, scoring = local_code.with_digest(client.backend, job), local_code.with_digest(client.backend, scoring)
    sources = dict.fromkeys([*_to_stage(job).values(), *_to_stage(scoring).values()])
    staged = {source: client.stage(source, job=job, on_log=on_log) for source in sources}
    inputs = {name: staged[source] for name, source in _to_stage(job).items()}
    job, scoring = _pinned(job, staged), _pinned(scoring, staged)
    if not scoring.dataset and job.dataset:
        scoring = scoring.merged({"dataset": _holdout_within(client, job, inputs["dataset"])})
    _check_holdout(job, scoring)
    fingerprint = _fingerprint(job, scoring, metric, mode) | ({} if warm_start else {"start": "cold"})
    job, scoring, found = _with_images(client, job, scoring, on_log)
    fingerprint |= {name: image.digest for name, image in found.items()}
    train, reason = _decision(fingerprint, state["fingerprint"], state["trained_run"], force=force)
    notes = [image.problem for image in found.values()]

    current, rival = state["current"], job.model if compare_with_base else None
    if current:
        rival = Source(uri=current["uri"], digest=current["digest"], secret=job.store_secret)
        if is_new_base(fingerprint, current.get("base"), state["fingerprint"]):
            notes += [f"It starts from the base model, since version {current['number']} grew from another."] * train
        elif warm_start:
            job = job.merged({"model": rival})
    if train and not scoring.dataset:
        notes.append(_NO_HOLDOUT)
    return Plan(
        train=train,
        reason=" ".join(filter(None, [reason, *notes])),
        job=job,
        inputs=inputs,
        fingerprint=fingerprint,
        pointer=pointer,
        secret=secret,
        version=current["number"] if current else None,
        rival=rival,
        scoring=scoring,
        metric=metric,
        mode=mode,
        margin=margin,
        registry=registry,
    )


def scoring_jobs(client: Client, plan: Plan, run_id: str) -> dict[str, MPIJob]:
    """The jobs that score the run's model, `candidate`, and the model to beat, `current`, if there is one."""
    models = {"candidate": _trained_model(client, plan, run_id), "current": plan.rival}
    names = {role: f"{plan.job.name[:20].rstrip('-')}-{role}" for role in models}
    scoring = plan.scoring.merged({"labels": plan.scoring.labels | SCORING_LABEL})
    return {role: scoring.merged({"name": names[role], "model": model}) for role, model in models.items() if model}


def score(
    client: Client,
    plan: Plan,
    run_id: str,
    *,
    owner: str | None = None,
    lease: timedelta | None = None,
    origin: Mapping[str, str] | None = None,
    on_log: OnLog | None = None,
) -> Scores:
    """Runs the scoring jobs, one after the other. A repeated call adopts them; one that fails raises `JobFailed`."""
    scores = {}
    for role, job in scoring_jobs(client, plan, run_id).items():
        run = client.submit(job, key=f"{run_id}/{_digest(job.to_dict())}", owner=owner, lease=lease, origin=origin)
        try:
            scores[role] = _score(_wait_for_metrics(run, owner, on_log), plan.metric, role)
        except JobFailed as error:
            if job.dataset or error.diagnosis.kind != "application-error":
                raise
            raise JobFailed(f"{error}\n{_NO_HOLDOUT} {_GIVE_A_HOLDOUT}", error.status, error.diagnosis) from None
    return Scores(**scores)


def promote(client: Client, plan: Plan, run_id: str, candidate: Score, current: Score = None) -> Promotion:
    """Moves the pointer to the run's model if it is better by the margin, and notes that the run has trained.

    A score may be given as a number, or as the scoring run's metrics.
    """
    model = _trained_model(client, plan, run_id)
    judged = Candidate(
        run=run_id,
        uri=model.uri,
        digest=model.digest,
        metric=plan.metric,
        score=_score(candidate, plan.metric, "candidate"),
        basis=_digest([plan.fingerprint.get("holdout"), plan.fingerprint["scoring"], _content(plan.scoring.code)]),
        mode=plan.mode,
        margin=plan.margin,
        against=plan.version,
        against_base=plan.rival is not None,
        against_score=_score(current, plan.metric, "current"),
        fingerprint=_trained_fingerprint(client, plan, run_id),
    )
    arguments = {"pointer": plan.pointer, "candidate": json.dumps(asdict(judged))}
    state = client.call("pointer.promote", arguments, secret=plan.secret, job=plan.job)
    now = state["current"] or {}
    promoted, registration = state["verdict"]["action"] == "promoted", None
    if promoted and plan.registry:
        score = {} if judged.score is None else {f"holdout.{plan.metric}"[:200]: judged.score}
        registration = client.get(run_id).register(**plan.registry.model_dump(), metrics=score, check=False)
    return Promotion(
        promoted=promoted,
        reason=state["verdict"]["reason"],
        pointer=plan.pointer,
        version=now.get("number"),
        model=now.get("uri"),
        digest=now.get("digest"),
        candidate_score=judged.score,
        current_score=judged.against_score,
        registration=registration,
    )


def retrain(client: Client, plan: Plan, key: str | None = None, *, on_log: OnLog | None = None) -> Promotion | None:
    """Trains, scores and promotes. Returns None if the plan is to skip."""
    if not plan.train:
        return None
    run = client.submit(plan.job, key)
    run.wait(on_log)
    scores = score(client, plan, run.id, on_log=on_log)
    return promote(client, plan, run.id, scores.candidate, scores.current)


def _pointer(uri: str) -> str:
    try:
        return uris.store(uri.strip()).rstrip("/")
    except ValueError as error:
        raise BadInput(f"pointer: {error}") from None


def _margin(margin: float | str) -> float:
    number = _number(margin or 0)
    if number is None or number < 0:
        raise BadInput(f"margin: {margin!r} is not a number from 0 up. Give it in the metric's units, such as 0.01.")
    return number


def _without_pointer(job: MPIJob, pointer: str, *, warm_start: bool) -> MPIJob:
    """A job whose `model` is the pointer itself has no base model, and a promotion is no change to it."""
    if not job.model or job.model.uri.rstrip("/") != pointer:
        return job
    if not warm_start:
        raise InvalidJob("warm_start is off, but the job's model is the pointer. Set model to the base model.")
    return job.merged({"model": None})


def _check(job: MPIJob, scoring: MPIJob, metric: str, pointer: str) -> None:
    if not job.checkpoints.to:
        raise InvalidJob("Retraining needs checkpoints.to, so that a promoted model outlasts its run. Set it.")
    if job.resume_from:
        raise InvalidJob("With resume_from, every run would continue the same checkpoint. Remove it for retraining.")
    if not scoring.dataset and not job.dataset:
        raise InvalidJob("There is nothing to score on. Give a holdout, or give the job a dataset that holds one.")
    if not metric:
        raise BadInput("metric: This is empty. Give the name under which the scoring command reports its score.")
    # Results that land within an input would change it with every run, so that none is ever skipped.
    for name, source in job.sources.items():
        field = input_names.field(name)
        for what, place in (("The pointer", pointer), ("checkpoints.to", job.checkpoints.to)):
            if f"{place}/".startswith(f"{source.uri.rstrip('/')}/") and not (source.include or source.exclude):
                raise InvalidJob(
                    f"{what} lies within the job's {field}, which each run would therefore change. "
                    f"Move it out, or leave it out with {field}.exclude."
                )


def _without_holdout(job: MPIJob, holdout: Source | None) -> MPIJob:
    """A holdout that is a part of the dataset is kept from training."""
    if not (holdout and job.dataset):
        return job
    inner = f"{holdout.uri.rstrip('/')}/".removeprefix(root := f"{job.dataset.uri.rstrip('/')}/").rstrip("/")
    if not f"{holdout.uri.rstrip('/')}/".startswith(root) or (not inner and holdout.include == job.dataset.include):
        return job
    globs = [f"/{glob.escape(inner)}"] if inner else holdout.include
    return job.merged({"dataset.exclude": list(dict.fromkeys([*job.dataset.exclude, *globs]))}) if globs else job


def _holdout_within(client: Client, job: MPIJob, dataset: StagedInput) -> Source | None:
    """The dataset's own `holdout` files, if any. The rest is training data, and is not scored on by default."""
    part = Source(uri=dataset.uri, include=_HOLDOUT_FILES)
    try:
        return part.model_copy(update={"digest": client.stage(part, job=job).digest})
    except MpiflowError as error:
        if "No files are left" in str(error):
            return None
        raise


def _check_holdout(job: MPIJob, scoring: MPIJob) -> None:
    holdout, dataset = scoring.dataset, job.dataset
    if holdout is None:
        if any("MPIFLOW_DATASET" in text for text in scoring.command):
            raise InvalidJob(f"score_command reads $MPIFLOW_DATASET, but there is no holdout. {_GIVE_A_HOLDOUT}")
    elif dataset and holdout.digest == dataset.digest and holdout.uri.rstrip("/") != dataset.uri.rstrip("/"):
        raise InvalidJob(f"The holdout has the same files as the dataset. {_GIVE_A_HOLDOUT}")


def _with_images(
    client: Client, job: MPIJob, scoring: MPIJob, on_log: OnLog | None
) -> tuple[MPIJob, MPIJob, dict[str, image_digests.Image]]:
    """Both jobs, set to pull their tags, and the resolved images under their keys in the fingerprint."""
    training = image_digests.resolve(client, job, on_log)
    scorer = training if scoring.image == job.image else image_digests.resolve(client, scoring, on_log)
    found = {"image": training, "scoring_image": None if scorer is training else scorer}
    return (
        image_digests.always_pulling(job) if training and training.pulled else job,
        image_digests.always_pulling(scoring) if scorer and scorer.pulled else scoring,
        {name: image for name, image in found.items() if image},
    )


def _trained_fingerprint(client: Client, plan: Plan, run_id: str) -> dict[str, str]:
    """The fingerprint with the image that the run really had: a tag can move after the plan."""
    digest = client.get(run_id).record().attempt.image_digest
    return plan.fingerprint | ({"image": digest} if digest and "image" in plan.fingerprint else {})


def _scoring_job(
    job: MPIJob, command: Sequence[str] | str, overrides: Mapping[str, Any] | str | None, holdout: Source | None
) -> MPIJob:
    """The training job's image, code and settings, on one rank, with nothing to collect and nobody to notify."""
    if not command or str(command).strip() in ("", "[]"):  # A form takes these as unset, which would score by training.
        raise BadInput("score_command: This is empty. Give a command that scores $MPIFLOW_MODEL on $MPIFLOW_DATASET.")
    alone = {"workers": 1, "slots_per_worker": None, "resources.gpus": min(job.resources.gpus, 1), "tracking": None}
    unset = dict.fromkeys(("model", "checkpoints", "resume_from", "rdma", "webhook", "scheduling.topology"))
    return from_form(job.merged({**alone, **unset, "dataset": holdout}), overrides, command=command)


def _to_stage(job: MPIJob) -> dict[str, Source]:
    """Code that is on this machine is sent by each submit."""
    sent = job.code and (local_code.is_local(job.code) or job.code.uri.startswith(UPLOAD))
    return {name: source for name, source in job.sources.items() if name != "code" or not sent}


def _pinned(job: MPIJob, staged: Mapping[Source, StagedInput]) -> MPIJob:
    return job.merged(
        {f"{input_names.field(name)}.digest": staged[source].digest for name, source in _to_stage(job).items()}
    )


def _fingerprint(job: MPIJob, scoring: MPIJob, metric: str, mode: str) -> dict[str, str]:
    """Digests of all that decides whether to train again. Inputs count by their content alone."""
    left_out = (*input_names.OWN_FIELDS, "inputs", "secret")
    settings, scorer = (
        {key: value for key, value in one.to_dict().items() if key not in left_out} for one in (job, scoring)
    )
    scorer |= {f"inputs.{key}": _content(source) for key, source in scoring.inputs.items()}
    own_code = _content(scoring.code) if _content(scoring.code) != _content(job.code) else None
    return {
        **{input_names.field(name): _content(source) for name, source in job.sources.items()},
        "holdout": _content(scoring.dataset),
        "job": _digest(settings | {"slots_per_worker": job.slots_per_worker}),
        "scoring": _digest([scorer, own_code, metric, mode]),
    }


def _decision(now: dict[str, str], last: dict[str, str], last_run: str | None, *, force: bool) -> tuple[bool, str]:
    if last_run is None:
        return True, "Nothing has been trained for this pointer yet."
    unknown = [name for name in ("image", "scoring_image") if now.get(name) == ""]
    inputs = {name: input_names.described(name) for name in sorted(now | last) if name.startswith("inputs.")}
    labels = _FINGERPRINT_LABELS | inputs
    changed = [name for name in labels if now.get(name) != last.get(name) or name in unknown]
    if {"job", *inputs} & {*changed} and "scoring" in changed:
        changed.remove("scoring")  # It is made from the job.
    if now["holdout"] == now.get("dataset") and "dataset" in changed and "holdout" in changed:
        changed.remove("holdout")
    if changed:
        return True, f"Changed since {last_run}: {', '.join(labels[name] for name in changed)}."
    unchanged = f"Neither the inputs nor the job have changed since {last_run}"
    return (True, f"{unchanged}, but training was forced.") if force else (False, f"{unchanged}.")


def _trained_model(client: Client, plan: Plan, run_id: str) -> Source:
    record = client.get(run_id).record()
    if record.phase is not Phase.SUCCEEDED:
        raise BadInput(f"{run_id} is {record.phase}, so it has no model to judge. See `mpiflow status {run_id}`.")
    if not record.collection.model:
        raise BadInput(f"{run_id} left no model. The training command must write its model to $MPIFLOW_OUTPUT.")
    if not record.job.checkpoints.to:
        raise BadInput(f"{run_id} has no checkpoints.to, so its model would not outlast it. Train the plan's job.")
    return Source(uri=record.collection.model, digest=record.collection.model_digest, secret=plan.job.store_secret)


def _wait_for_metrics(run: Run, owner: str | None, on_log: OnLog | None) -> Mapping[str, float | None]:
    try:
        return run.wait(on_log, cancel_on_interrupt=False).metrics
    except MpiflowError:
        raise
    except BaseException:
        with contextlib.suppress(MpiflowError):
            run.cancel("The step that waited for this score was stopped.", owner=owner, wait=False)
        raise


def _score(score: Score, metric: str, role: str) -> float | None:
    """NaN is a bad score. A missing metric is an error in the scoring, and must not look like a rejected model."""
    if isinstance(score, Mapping) and metric not in score:
        raise BadInput(
            f"metric: The scoring of the {role} model reported no {metric}, so nothing is promoted. "
            f"It reported: {some(list(score)) or 'nothing'}. Correct the name, or the scoring command."
        )
    return _number(score[metric] if isinstance(score, Mapping) else score)


def _number(value: float | str | None) -> float | None:
    try:
        number = math.nan if value is None or isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _content(source: Source | None) -> str:
    return (source.digest or "") if source else ""


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
