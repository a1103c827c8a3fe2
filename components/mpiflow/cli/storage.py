"""`stage`, `mirror` and `verify`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, local_path, note, show
from mpiflow.cli.runs import run_named
from mpiflow.errors import BadInput, MpiflowError

if TYPE_CHECKING:
    from mpiflow.run import Run

Include = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Copy only files that match. May be repeated.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Skip files that match. May be repeated.")]
MirrorsFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A mirrors file. Default: $MPIFLOW_MIRRORS.")]
Digest = Annotated[str | None, typer.Option(metavar="D", help="Fail unless the content has this digest.")]
Secret = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The source's credentials: a folder with one file for each key.")
]


def stage(
    source: Annotated[
        str,
        typer.Argument(
            help="s3://, hf://, https://, pvc://, a path, the file of a KFP artifact, or a run for its model."
        ),
    ],
    dest: Annotated[Path, typer.Argument(parser=local_path, metavar="DEST", help="The folder to fill.")],
    mirrors: MirrorsFile = None,
    include: Include = None,
    exclude: Exclude = None,
    digest: Digest = None,
    secret: Secret = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Copy a data set or a model into a folder, and verify it.

    Run it again to continue after an interruption, or to fetch what has changed.
    """
    from mpiflow_initializers.credentials import Credentials
    from mpiflow_initializers.mirrors.config import Mirrors
    from mpiflow_initializers.staging import stage

    credentials = Credentials.from_secret(secret)
    if run := run_named(source, local, namespace):
        source, recorded = _model_of(run)
        digest = digest or (None if include or exclude else recorded)
    elif os.path.isfile(source):  # Only then, since this import takes a tenth of a second.
        from mpiflow.workflows.step_inputs import Reference

        if reference := Reference.read(Path(source)):
            source, credentials = reference.location(), credentials if secret else reference.credentials()
            digest = digest or (None if include or exclude else reference.digest)
    staged = stage.stage(
        source,
        dest,
        include=include or (),
        exclude=exclude or (),
        digest=digest,
        credentials=credentials,
        mirrors=Mirrors.from_file(mirrors) if mirrors else None,
    )
    show(output, staged._asdict(), f"{staged}\n  path:   {staged.path}\n  digest: {staged.digest}")


def _model_of(run: "Run") -> tuple[str, str | None]:
    """Its URI and its digest. Staging reads it from here, with this shell's credentials."""
    from mpiflow.workflows.run_references import model_of

    model = model_of(record := run.record())
    if model.startswith("pvc://") and "namespace" in record.context:
        raise BadInput(
            f"The model of {run.id} is on a volume. {record.command('download')} fetches it, given a folder."
        )
    return model, record.collection.model_digest


def mirror(
    sources: Annotated[
        list[str],
        typer.Argument(help="hf://, s3:// or https://, a folder that mirror has filled, or a run for its model."),
    ],
    to: Annotated[str, typer.Option(metavar="URI", help="The mirror: s3://bucket/prefix or a folder.")],
    mirrors: MirrorsFile = None,
    include: Include = None,
    exclude: Exclude = None,
    secret: Secret = None,
    to_secret: Annotated[Path | None, typer.Option(metavar="DIR", help="The same, for the mirror.")] = None,
    scratch: Annotated[
        Path | None, typer.Option(parser=local_path, metavar="DIR", help="A temporary folder for uploads to S3.")
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Copy sources into an internal bucket or a folder, for disconnected sites."""
    from mpiflow_initializers.credentials import Credentials
    from mpiflow_initializers.mirrors.config import Mirrors
    from mpiflow_initializers.mirrors.seed import MirrorWriter, mirrors_file
    from mpiflow_initializers.staging.globs import Globs

    sources = [_in_a_bucket(run) if (run := run_named(each, local, namespace)) else each for each in sources]
    rules = Mirrors.from_file(mirrors) if mirrors else None
    target = MirrorWriter(to, Credentials.from_secret(secret), Credentials.from_secret(to_secret), rules, scratch)
    copies = []
    for copy in target.copy(sources, Globs(include or (), exclude or ())):
        (note if output == Format.JSON else print)(f"{copy}\n  digest: {copy.digest}")
        copies.append(copy)
    text = f"\nTo stage from there, put this in the mirrors file:\n{mirrors_file(copies)}"
    show(output, [copy._asdict() for copy in copies], text)


def _in_a_bucket(run: "Run") -> str:
    if not (model := _model_of(run)[0]).startswith(("s3://", "s3a://")):
        command = run.record().command("collect")
        raise BadInput(f"The model of {run.id} is in no bucket, so no mirror can stand in for it. {command} copies it.")
    return f"{model}/"


def verify(
    place: Annotated[
        str, typer.Argument(metavar="DIR", help="A staged, collected or mirrored folder, or a run for its model.")
    ],
    digest: Annotated[
        str | None, typer.Option(metavar="D", help="Fail unless the content has this digest, or is this run's model.")
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Check every file of a folder against its manifest."""
    from mpiflow_initializers import manifest
    from mpiflow_initializers.progress import files_text, size_text, some

    if digest and not re.fullmatch("[0-9a-f]{64}", digest) and (run := run_named(digest, local, namespace)):
        digest = _digest_of(run)
    pinned = None if digest is None else manifest.parse_digest(digest)
    if run := run_named(place, local, namespace):
        _verify_model(run, pinned, output)
        return
    if not (folder := Path(place)).is_dir():
        raise BadInput(f"{place} is not a folder. Give one that mpiflow has staged or collected into, or a run's name.")
    record = manifest.read(folder)
    if record is None:
        raise MpiflowError(f"{folder} has no {manifest.PATH}: it was never staged, or staging did not finish.")
    problems = manifest.verify(folder, record)
    if pinned and pinned != record.digest:
        problems.append(f"the digest is {record.digest}, not {pinned}")
    unlisted = sorted(set(manifest.paths_in(folder)) - {entry.path for entry in record.files})
    if unlisted:
        note(f"Not in the manifest, so not checked: {some(unlisted)}")
    document = {"path": str(folder.absolute()), "ok": not problems, "digest": record.digest, "source": record.source}
    totals = {"files": len(record.files), "bytes": record.bytes, "problems": problems, "unlisted": unlisted}
    verdict = (
        f"{folder} is intact: {files_text(len(record.files))}, {size_text(record.bytes)}\n  digest: {record.digest}"
    )
    show(output, document | totals, "\n".join(problems) or verdict)
    if problems:
        raise MpiflowError(f"{folder} fails verification ({some(problems)}). Stage it again to repair it.")


def _digest_of(run: "Run") -> str:
    from mpiflow.workflows.run_references import model_of

    model = model_of(record := run.record())
    if not record.collection.model_digest:
        raise BadInput(f"Run {run.id} recorded no digest for {model}. Give the digest itself.")
    return record.collection.model_digest


def _verify_model(run: "Run", pinned: str | None, output: Format) -> None:
    from mpiflow_initializers.progress import files_text, size_text, some

    found = run.verify()
    problems = [
        *found.problems,
        *([f"the digest is {found.digest}, not {pinned}"] * (pinned not in (None, found.digest))),
    ]
    document = found.model_dump() | {"ok": not problems, "source": found.path, "problems": problems, "unlisted": []}
    verdict = f"{found.path} is intact: {files_text(found.files)}, {size_text(found.bytes)}\n  digest: {found.digest}"
    show(output, document, "\n".join(problems) or verdict)
    if problems:
        raise MpiflowError(
            f"The model of {run.id} fails verification ({some(problems)}). {run.record().command('download')} "
            "uses another copy, if there is a whole one."
        )
