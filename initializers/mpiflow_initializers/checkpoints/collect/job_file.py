"""Stores a run's pinned job as `<to>/<run>/job/job.yaml`, with a copy of its code beside it.

The core pins what the run's record knows, in `mpiflow/lifecycle/handover.py`. This adds what only the workspace has.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import Corrupt, MpiflowError
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import size_text
from mpiflow_initializers.stores import Store, publish
from mpiflow_initializers.tasks.spec import HANDOVER, Task

VERSION = 1
PATH = "job/job.yaml"
FACTS = "x-stored"
"""The file's own facts. A job ignores keys that begin with `x-`."""
MAX_CODE_BYTES = 256 << 20
_ELSEWHERE = ("s3://", "s3a://", "hf://", "https://", "http://")


def store(task: Task, run: Store) -> None:
    """A later attempt replaces the file, as it does the logs. The code's folder is named by its content, and stays."""
    plan = task.provenance[HANDOVER]
    job = {key: value for key, value in (task.provenance["job"] | plan["changes"]).items() if value is not None}
    sources = {name: job[name] for name in ("code", "dataset", "model") if name in job}
    sources |= {f"inputs.{name}": source for name, source in job.get("inputs", {}).items()}
    notes = list(plan["notes"])
    for field, path in plan["staged_copies"].items():
        if (staged := _manifest(Path(task.workspace, path))) and staged.source.startswith(_ELSEWHERE):
            sources[field] |= {"uri": staged.source, **staged.extra.get("selection", {})}
    if plan["code"] and (problem := _store_code(Path(task.workspace, plan["code"]), run, plan, job)):
        notes.append(f"code: It is not stored with the results, because {problem}.")
    elif plan["code"]:
        del sources["code"]
    notes += [
        f"{field}: It is at {source['uri']}, and not in the store. Elsewhere, give a copy with --set {field}.uri=URI."
        for field, source in sources.items()
        if not source["uri"].startswith(_ELSEWHERE)
    ]
    facts = {"version": VERSION, "run": task.run, "notes": notes}
    facts |= {name: task.provenance.get(name) for name in ("submitted_by", "image_digest", "code", "packages")}
    document = {FACTS: {name: value for name, value in facts.items() if value}, **job}
    run.put(PATH, yaml.safe_dump(document, sort_keys=False, width=120).encode())


def _store_code(folder: Path, run: Store, plan: dict[str, Any], job: dict[str, Any]) -> str | None:
    """Points the job at the copy, or says why there is none."""
    digest = job["code"]["digest"]
    place = f"job/code-{digest.removeprefix('sha256:')[:12]}"

    def require_same(uploaded: Manifest) -> None:
        if uploaded.digest != digest:
            raise Corrupt("its copy in the workspace has changed")

    if not ((there := publish.published(run.child(place))) and there.digest == digest):
        if not (staged := _manifest(folder)):
            return "the workspace no longer had it"
        if staged.bytes > MAX_CODE_BYTES:
            return f"it is over {size_text(MAX_CODE_BYTES)}"
        names, programs = [each.path for each in staged.files], {each.path for each in staged.files if each.executable}
        try:
            publish.publish(folder, run.child(place), files=names, executable=programs, veto=require_same)
        except Corrupt as error:
            return str(error).rstrip(".")
    secret = {"secret": plan["secret"]} if plan["secret"] else {}
    job["code"] = {"uri": f"{plan['uri']}/{place}", "digest": digest, **secret}
    return None


def _manifest(folder: Path) -> Manifest | None:
    with suppress(MpiflowError, OSError):
        return manifest.read(folder)
    return None
