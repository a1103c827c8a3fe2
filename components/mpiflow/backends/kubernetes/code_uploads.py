"""Code that clients send as CodeUploads, and that the controller hands to a staging pod as ConfigMaps.

An upload is a small head, named after the code's digest, and the pieces of the packed code. The head lists the pieces'
digests once they are all there. It owns them and the ConfigMaps, so deleting it removes everything.
"""

import base64
import hashlib
import secrets
from contextlib import suppress
from dataclasses import replace

from mpiflow.backends.kubernetes.api.client import Api, Forbidden, Refused
from mpiflow.backends.kubernetes.api.objects import CODE_UPLOAD, CONFIG_MAP, Kind, Object, name_of, uid_of
from mpiflow.backends.kubernetes.render.common import MANAGED_BY, new_object
from mpiflow.errors import BadInput, NotPermitted, Unavailable
from mpiflow.packing.limit import Limit
from mpiflow_initializers.staging.archive import UPLOAD
from mpiflow_initializers.tasks.spec import Task

LIMIT = Limit(4 << 20, "code that is sent to a cluster", "Larger code belongs in S3, on a volume or in the image.")
PIECE_BYTES = 750_000
"""In base64 this is a million characters. etcd takes 1.5 MiB in one object, and a ConfigMap 1 MiB."""
_SENT_ANNOTATION = "mpiflow.dev/sent"
"""Each submit changes it, which tells the controller that a run for this code is on its way."""
_UPGRADE = "Ask an admin to apply the runtimes/ of this release, or give `code` as an s3:// or pvc:// URI."


def head_name(digest: str) -> str:
    """From a digest or an upload:// URI."""
    return f"code-{digest[-64:][:40]}"


def send(api: Api, digest: str, packed: bytes) -> None:
    """Writes only the pieces that are missing or damaged. Any number of clients may do this at once."""
    pieces = [packed[at : at + PIECE_BYTES] for at in range(0, len(packed), PIECE_BYTES)]
    listed = [hashlib.sha256(piece).hexdigest() for piece in pieces]
    sent = {"metadata": {"annotations": {_SENT_ANNOTATION: secrets.token_hex(8)}}}
    try:
        head = _put(api, new_object(CODE_UPLOAD, head_name(digest), api.namespace, MANAGED_BY, None), sent)
        for piece, sha256 in zip(pieces, listed, strict=True):
            if _read_piece(api, head, sha256) is None:
                data = {"data": base64.b64encode(piece).decode()}
                _put(api, _owned(CODE_UPLOAD, head, sha256, **data), data)
        if head.get("pieces") != listed:
            api.patch(CODE_UPLOAD, name_of(head), {"pieces": listed})
    except Forbidden as error:
        raise NotPermitted(f"code: This account may not send code. {error.message}. {_UPGRADE}") from None
    except Refused as error:
        if error.status == 404 and not _is_served(api):
            raise BadInput(f"code: This cluster has no CodeUploads. {_UPGRADE}") from None
        raise BadInput(f"code: Kubernetes refused the upload: {error.message}") from None


def with_pieces(api: Api, task: Task) -> Task:
    """A `stage` task, with the ConfigMaps that hold its uploaded code, or else with why there are none.

    The task fails only if the workspace lacks the code too.
    """
    if not task.uri.startswith(UPLOAD):
        return task
    task, name = replace(task, secret=None), head_name(task.uri)
    if not (head := api.get(CODE_UPLOAD, name)) or not head.get("pieces"):
        return replace(task, arguments={"problem": f"The CodeUpload {name} is {'unfinished' if head else 'gone'}."})
    for number, sha256 in enumerate(head["pieces"], 1):
        if (data := _read_piece(api, head, sha256)) is None:
            problem = f"Piece {number} of {len(head['pieces'])} of the CodeUpload {name} is missing or was changed."
            return replace(task, arguments={"problem": problem})
        _create_once(api, CONFIG_MAP, _owned(CONFIG_MAP, head, sha256, immutable=True, binaryData={"piece": data}))
    problem = f"It was changed in the cluster. Remove it with `kubectl delete codeupload {name} -n {api.namespace}`."
    return replace(task, arguments={"pieces": [_piece_name(head, each) for each in head["pieces"]], "problem": problem})


def _piece_name(head: Object, sha256: str) -> str:
    """With the head's UID, so that it is never a piece that is being deleted with an earlier head."""
    return f"mpiflow-code-{uid_of(head)[:8]}-{sha256[:32]}"


def _read_piece(api: Api, head: Object, sha256: str) -> str | None:
    """In base64. None unless it has this digest."""
    data: str = (api.get(CODE_UPLOAD, _piece_name(head, sha256)) or {}).get("data", "")
    with suppress(ValueError):
        if hashlib.sha256(base64.b64decode(data)).hexdigest() == sha256:
            return data
    return None


def _owned(kind: Kind, head: Object, sha256: str, **fields: object) -> Object:
    item = new_object(kind, _piece_name(head, sha256), head["metadata"]["namespace"], MANAGED_BY, None, **fields)
    item["metadata"]["ownerReferences"] = [{**CODE_UPLOAD.type_meta, "name": name_of(head), "uid": uid_of(head)}]
    return item


def _put(api: Api, item: Object, changes: Object) -> Object:
    """Creates the item, or else changes the one that exists, which may be swept in between."""
    for _ in range(3):
        if created := _create_once(api, CODE_UPLOAD, item):
            return created
        try:
            return api.patch(CODE_UPLOAD, name_of(item), changes)
        except Refused as error:
            if error.status != 404:
                raise
    raise Unavailable(f"The CodeUpload {name_of(item)} keeps being deleted. Submit the job again.")


def _create_once(api: Api, kind: Kind, item: Object) -> Object | None:
    try:
        return api.create(kind, item)
    except Refused as error:
        if error.status != 409:
            raise
    return None


def _is_served(api: Api) -> bool:
    return any(each["name"] == CODE_UPLOAD.plural for each in (api.read(CODE_UPLOAD.root) or {}).get("resources", ()))
