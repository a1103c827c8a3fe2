"""The initializer image's entry point.

python -m mpiflow_initializers task JSON --result FILE     one task of a run
python -m mpiflow_initializers task @FILE --result FILE    the same, for a task too large to be an argument
python -m mpiflow_initializers [dataset | model]           stage $STORAGE_URI, as Kubeflow Trainer asks
"""

import argparse
import dataclasses
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from mpiflow_initializers import files
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.tasks import spec
from mpiflow_initializers.tasks.dispatch import run_task
from mpiflow_initializers.tasks.spec import Task, TaskResult

RESULT_BYTES = 4096


def parse_task(text: str) -> Task:
    try:
        fields = json.loads(Path(text[1:]).read_bytes() if text.startswith("@") else text)
        if fields.get("version", spec.VERSION) > spec.VERSION:
            raise TypeError(f"version {fields['version']}")
        if fields.get("version") == 1:
            fields = spec.from_version_1(fields)
        return Task(**fields | {name: tuple(fields.get(name, ())) for name in ("include", "exclude")})
    except OSError as error:
        raise BadInput(f"Cannot read the task from {text[1:]}: {error.strerror}. Check the path.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"Cannot read the task ({error}). Use a helper image of the client's version.") from None


def stage_for_trainer(kind: str | None) -> dict[str, Any]:
    """Trainer passes no destination, so the pod's name decides between the data set and the model."""
    from mpiflow_initializers.staging.stage import stage

    def patterns(name: str) -> list[str]:
        return [pattern.strip() for pattern in os.environ.get(name, "").split(",") if pattern.strip()]

    if not (uri := os.environ.get("STORAGE_URI")):
        raise BadInput("STORAGE_URI is not set. Give the TrainJob's initializer a `storageUri`.")
    kind = kind or next((k for k in ("dataset", "model") if f"-{k}-initializer-" in os.uname().nodename), None)
    dest = os.environ.get("MPIFLOW_DEST") or (kind and f"/workspace/{kind}")
    if not dest:
        raise BadInput("Say where to stage: give the argument `dataset` or `model`, or set MPIFLOW_DEST to a folder.")
    include, exclude = patterns("ALLOW_PATTERNS"), patterns("IGNORE_PATTERNS")
    staged = stage(uri, Path(dest), include=include, exclude=exclude, digest=os.environ.get("MPIFLOW_DIGEST") or None)
    note(f"{staged}\n  path:   {staged.path}\n  digest: {staged.digest}")
    return staged._asdict()


def _run(what: str | None, task: str) -> TaskResult:
    try:
        return TaskResult(run_task(parse_task(task)) if what == "task" else stage_for_trainer(what))
    except MpiflowError as error:
        return TaskResult(error=str(error), bad_input=isinstance(error, BadInput))
    except OSError as error:
        return TaskResult(error=str(files.explain(error)))
    except Exception as error:
        traceback.print_exc()
        return TaskResult(error=f"Unexpected {type(error).__name__}: {error}. This is a bug in mpiflow.")


def _write_result(path: Path, result: TaskResult) -> None:
    """Kubernetes truncates a longer termination message, which would break its JSON."""
    in_a_pod = path.exists()
    while len(data := json.dumps(dataclasses.asdict(result), separators=(",", ":")).encode()) > RESULT_BYTES:
        if result.error is not None:
            result = dataclasses.replace(result, error=f"{result.error[: len(result.error) * 3 // 4]}...")
        elif in_a_pod:
            result = TaskResult(error=f"The task ended well, but its result is over {RESULT_BYTES} bytes.")
        else:
            break
    if in_a_pod:  # The termination log is a mounted file, which cannot be replaced.
        path.write_bytes(data)
    else:
        files.write_atomic(path, data)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m mpiflow_initializers", usage=__doc__.partition("\n")[2])
    parser.add_argument("what", nargs="?", choices=("task", "dataset", "model"))
    parser.add_argument("task", nargs="?", default="", help="the task as JSON, or @FILE to read it from a file")
    parser.add_argument("--result", type=Path, metavar="FILE", help="where to write the result, as JSON")
    options = parser.parse_args(argv)
    if os.getpid() == 1:  # A container's first process ignores signals that it has no handler for.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        result = _run(options.what, options.task)
    except KeyboardInterrupt:
        return 130
    if result.error:
        note(f"Error: {result.error}")
    if options.result:
        _write_result(options.result, result)
    return 0 if result.error is None else 2 if result.bad_input else 1


if __name__ == "__main__":
    sys.exit(main())
