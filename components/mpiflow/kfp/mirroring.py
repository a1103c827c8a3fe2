"""The step that seeds a mirror."""

import json

from kfp.dsl import Artifact, Output

from mpiflow.client import Client
from mpiflow.errors import BadInput
from mpiflow.kfp import artifacts
from mpiflow.kfp.runtime import log, step


@step()
def seed_mirror(
    client: Client,
    sources: str,
    to: str,
    mirror: Output[Artifact],
    include: str = "",
    exclude: str = "",
    secret: str = "",
    workspace: str = "",
) -> None:
    """Copies sources into a bucket or a folder, from which a disconnected site resolves their unchanged URIs.

    Args:
        sources: URIs, separated by spaces or as a JSON list.
        to: The mirror: an s3:// URI or a folder.
        mirror: Points at the mirror.
        include: Take only the files that match one of these globs, separated by spaces or as a JSON list.
        exclude: Leave out the files that match one of these globs.
        secret: The Secret with the credentials for both ends.
        workspace: The volume that files pass through, as pvc://CLAIM/FOLDER. Default: the site's.
    """
    lists = {"sources": sources, "include": include, "exclude": exclude}
    arguments = {"to": to.strip(), **{name: _parse_list(name, text) for name, text in lists.items()}}
    result = client.call("mirror", arguments, workspace=workspace or None, secret=secret or None)
    for copy in result["mirrored"]:
        log(f"Mirrored {copy['source']} ({copy['digest']}).")
    log(f"Sources copied to {result['to']}: {result['count']}.")
    log(f"To stage from there, put this in the mirrors file:\n{result['mirrors_file']}")
    artifacts.set_reference(mirror, result["to"], count=result["count"], mirrors_file=result["mirrors_file"])


def _parse_list(name: str, text: str) -> list[str]:
    if not text.lstrip().startswith(('["', "[]")):
        return [item.rstrip(",") for item in text.split()]
    try:
        return [str(item) for item in json.loads(text)]
    except ValueError as error:
        raise BadInput(f'{name} is not a JSON list: {error}. Write it like ["a", "b"].') from None
