"""Server-side encryption: the headers that ask for it, and which to offer a bucket that demands them."""

import re
from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.s3.errors import Refused

ALGORITHM = "x-amz-server-side-encryption"
KEY_ID = "x-amz-server-side-encryption-aws-kms-key-id"

_S3_MANAGED = "AES256"
_KMS = ("aws:kms", "aws:kms:dsse")


def configured(credentials: Credentials) -> dict[str, str]:
    """Both settings come from one place: a secret's AES256 must not be paired with the environment's KMS key."""
    for layer in credentials.layers:
        algorithm, key_id = layer.get("MPIFLOW_S3_ENCRYPTION"), layer.get("MPIFLOW_S3_KMS_KEY_ID")
        if algorithm not in (None, _S3_MANAGED, *_KMS):
            raise BadInput(f"MPIFLOW_S3_ENCRYPTION is {algorithm!r}. Set it to AES256, aws:kms or aws:kms:dsse.")
        if key_id and algorithm == _S3_MANAGED:
            raise BadInput("MPIFLOW_S3_KMS_KEY_ID is set, but AES256 takes no key. Set MPIFLOW_S3_ENCRYPTION=aws:kms.")
        if key_id and not (key_id.isascii() and key_id.isprintable() and " " not in key_id):
            raise BadInput("MPIFLOW_S3_KMS_KEY_ID holds characters that no key's ID, ARN or alias has. Set it again.")
        if algorithm or key_id:
            return _headers(algorithm or _KMS[0], key_id)
    return {}


def may_be_demanded(refusal: Refused) -> bool:
    """A denied KMS action, such as kms:GenerateDataKey, does not count: another cipher would bypass the key."""
    if refusal.status == 403:
        return refusal.s3_code == "AccessDenied" and not re.search(r"kms:[A-Z]", refusal.reason)
    return refusal.status == 400 and "encrypt" in refusal.reason.lower() and not refusal.s3_code.startswith("KMS")


def candidates(bucket_encryption: dict[str, Any]) -> list[dict[str, str]]:
    """What to try, given the result of GetBucketEncryption, if any. A bucket's KMS key is the only candidate."""
    for rule in bucket_encryption.get("ServerSideEncryptionConfiguration", {}).get("Rules", []):
        default = rule.get("ApplyServerSideEncryptionByDefault", {})
        if default.get("SSEAlgorithm") in _KMS:
            return [_headers(default["SSEAlgorithm"], default.get("KMSMasterKeyID"))]
    return [_headers(_S3_MANAGED, None), _headers(_KMS[0], None)]


def _headers(algorithm: str, key_id: str | None) -> dict[str, str]:
    return {ALGORITHM: algorithm} | ({KEY_ID: key_id} if key_id else {})
