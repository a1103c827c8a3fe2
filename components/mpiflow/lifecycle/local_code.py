"""A job whose `code` is on the submitter's machine: it is pinned to its content, and sent before the run is made."""

import difflib
import posixpath
from contextlib import suppress
from dataclasses import replace

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, InvalidJob, Problem, RunNotFound
from mpiflow.job import MPIJob, Source
from mpiflow.job.command import first_script
from mpiflow.job.uris import EMBEDDED, local_path
from mpiflow.model import requests
from mpiflow.model.check import Check
from mpiflow.model.record import run_name
from mpiflow.model.requests import Prepared
from mpiflow.packing.code import Code, read_code
from mpiflow_initializers import manifest
from mpiflow_initializers.progress import some
from mpiflow_initializers.staging.archive import UPLOAD


def is_local(source: Source | None) -> bool:
    return source is not None and (source.uri.startswith(EMBEDDED) or local_path(source.uri) is not None)


def prepare(backend: Backend, job: MPIJob) -> tuple[Prepared, Code | None]:
    """`Backend.prepare`, and the code that has yet to be sent. Changes nothing outside."""
    job, code, warnings = _pin(backend, job)
    prepared = backend.prepare(job)
    return replace(prepared, git=code.git if code else None, warnings=(*prepared.warnings, *warnings)), code


def send(backend: Backend, code: Code, job: MPIJob, key: str | None) -> None:
    """Sends nothing for a submit that will be refused, or that adopts a run which has its code."""
    with suppress(RunNotFound):
        if key:
            record = backend.load(run_name(job.name, key), fresh=True)
            requests.check_changes(record, job)
            if "code" in record.inputs and not requests.may_retry(record):
                return
    backend.send_code(code, job.workspace)


def with_digest(backend: Backend, job: MPIJob) -> MPIJob:
    """The job with its code's digest, so that a later submit runs the same files or fails."""
    _, code, _ = _pin(backend, job)
    if code and backend.code_limit is None:  # A cluster would not keep it until then.
        backend.send_code(code, job.workspace)
    if not code and job.code and not job.code.digest and (path := local_path(job.code.uri)):
        staged = manifest.read(path)
        return job.merged({"code.digest": staged and staged.digest})
    return job.merged({"code.digest": code.digest}) if code else job


def check(backend: Backend, job: MPIJob) -> tuple[MPIJob, list[Check]]:
    """The job as the backend's other checks should see it, and the check of its code."""
    try:
        job, code, warnings = _pin(backend, job)
    except InvalidJob as error:
        return job.model_copy(update={"code": _uploaded("0" * 64)}), [Check.failed("code", str(error))]
    found = [Check.ok("code", f"The code has {code}.")] if code else []
    found += [Check.failed("command", problem)] if (problem := missing_script(job, code)) else []
    return job, [
        *found,
        *(Check.warning("code", warning, "Remove `code.digest` to send the folder as it is.") for warning in warnings),
    ]


def _pin(backend: Backend, job: MPIJob) -> tuple[MPIJob, Code | None, list[str]]:
    if not (source := job.code) or not is_local(source):
        return job, None, []
    path = local_path(source.uri)
    keeps_path = path is not None and backend.code_limit is None
    if keeps_path and path and (path / manifest.PATH).is_file():  # A staged input: its manifest lists its files.
        return job, None, []
    store = local_path(job.checkpoints.to) if job.checkpoints.to else None
    outputs = [*backend.own_folders(job), *([store] if store else [])]
    try:
        code = read_code(source, backend.code_limit, outputs)
        if source.digest not in (None, code.digest):
            raise BadInput(f"Its files have the digest {code.digest}, not the pinned {source.digest}.")
    except BadInput as error:
        if not source.digest:
            raise InvalidJob(f"code: {error}", problems=[Problem("code", str(error))]) from None
        # As with any pinned input, the workspace may have it from an earlier run.
        warning = f"code: The run needs the workspace to have the pinned code already. {error}"
        return job.model_copy(update={"code": source if keeps_path else _uploaded(source.digest)}), None, [warning]
    if not job.sagemaker:  # Its file may be in an archive, and need not exist.
        _check_requirements(job, code)
    pinned = source.model_copy(update={"digest": code.digest}) if keeps_path else _uploaded(code.digest)
    return job.model_copy(update={"code": pinned}), code, []


def missing_script(job: MPIJob, code: Code | None) -> str | None:
    """Only the first command is looked at, since it may change the folder or write files for the others."""
    script = None if job.sagemaker else first_script(job.command)
    names = [entry.path for entry in code.content.files] if code else []
    if not code or not script or script in names or any(name.startswith(f"{script}/") for name in names):
        return None
    same_name = [name for name in names if posixpath.basename(name) == posixpath.basename(script)]
    close = same_name or difflib.get_close_matches(
        script, [name for name in names[:5000] if name[-3:] == script[-3:]], 1
    )
    hint = f"Did you mean {close[0]}?" if close else "Give its path from the top of that folder."
    return f"There is no file {script} in the code, or it is left out. {hint}"


def _check_requirements(job: MPIJob, code: Code) -> None:
    names = [entry.path for entry in code.content.files]
    if isinstance(wanted := job.requirements, str) and wanted not in names:
        similar = [name for name in names if "requirements" in name and name.endswith(".txt")]
        hint = f"It has {some(similar)}." if similar else f"To name packages, write a list: [{wanted}]."
        problem = f"There is no file {wanted} in the code, or it is left out. {hint}"
        raise InvalidJob(f"requirements: {problem}", problems=[Problem("requirements", problem)])


def _uploaded(digest: str) -> Source:
    return Source(uri=UPLOAD + digest.removeprefix("sha256:"), digest=digest)
