"""Seed a mirror for a disconnected site."""

from kfp import dsl

from mpiflow import kfp as steps


@dsl.pipeline(name="mirror-seeding")  # KFP would load a pipeline that has the name of its task as that task alone.
def seed_mirror(
    sources: str,
    to: str,
    include: str = "",
    exclude: str = "",
    secret: str = "",
    workspace: str = "",
    backend: str = "auto",
    namespace: str = "",
    step_image: str = steps.STEP_IMAGE,
) -> dsl.Artifact:
    """Copies models and data sets to a mirror. Running it again copies only what has changed.

    Args:
        sources: Data: hf://, s3:// or https:// URIs, separated by spaces.
        to: Data: the mirror, an s3:// URI or a folder.
        include: Data: take only the files that match one of these globs, separated by spaces.
        exclude: Data: leave out the files that match one of these globs.
        secret: Data: the Secret with the credentials for both ends.
        workspace: Site: the volume that files pass through, as pvc://CLAIM/FOLDER. Default: the site's.
        backend: Site: kubernetes, local, or auto (kubernetes on a KFP server).
        namespace: Site: the namespace for the copying. Default: the pipeline's own.
        step_image: Site: the image that the pipeline's step runs in.
    """
    return steps.seed_mirror(
        sources=sources,
        to=to,
        include=include,
        exclude=exclude,
        secret=secret,
        workspace=workspace,
        backend=backend,
        namespace=namespace,
        step_image=step_image,
    ).outputs["mirror"]
