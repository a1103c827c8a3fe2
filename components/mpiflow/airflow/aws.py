"""Converts an AWS connection to the variables that S3 transfers read. Fields follow the Amazon provider's meaning."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from mpiflow.airflow.compat import Connection
from mpiflow.errors import BadInput

log = logging.getLogger(__name__)

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")

# Keyed by the field's path in the connection's extra. If two fields set one variable, the later wins.
_VARIABLES = {
    "session_kwargs.profile_name": "AWS_PROFILE",
    "session_kwargs.region_name": "AWS_DEFAULT_REGION",
    "profile_name": "AWS_PROFILE",
    "region_name": "AWS_DEFAULT_REGION",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "config_kwargs.region_name": "AWS_DEFAULT_REGION",
    "config_kwargs.s3.addressing_style": "AWS_S3_ADDRESSING_STYLE",
    "config_kwargs.connect_timeout": "MPIFLOW_S3_CONNECT_TIMEOUT",
    "config_kwargs.read_timeout": "MPIFLOW_S3_READ_TIMEOUT",
    "config_kwargs.request_checksum_calculation": "AWS_REQUEST_CHECKSUM_CALCULATION",
    "role_arn": "ROLE_ARN",
    "service_config.s3.endpoint_url": "AWS_ENDPOINT_URL_S3",
    "service_config.sts.endpoint_url": "AWS_ENDPOINT_URL_STS",
    "service_config.s3.requester_pays": "MPIFLOW_S3_REQUESTER_PAYS",
    "service_config.s3.extra_args.ServerSideEncryption": "MPIFLOW_S3_ENCRYPTION",
    "service_config.s3.extra_args.SSEKMSKeyId": "MPIFLOW_S3_KMS_KEY_ID",
}
_UNSUPPORTED = (
    "session_kwargs.",
    "aws_account_id",
    "aws_iam_role",
    "service_config.s3.extra_args.",
    "config_kwargs.client_cert",
    "config_kwargs.proxies_config",
    "config_kwargs.use_fips_endpoint",
    "config_kwargs.use_dualstack_endpoint",
    "config_kwargs.s3.use_dualstack_endpoint",
    "config_kwargs.s3.use_accelerate_endpoint",
    "config_kwargs.s3.payload_signing_enabled",
    "config_kwargs.signature_version",
)
"""Refused, because ignoring one would change the identity, the endpoint or how the data is protected."""


def aws_environment(connection: Connection) -> dict[str, str]:
    fields = _flatten(connection.extra_dejson, connection.conn_id)
    env = _pop_credentials(connection, fields) | _pop_role_options(connection, fields)
    env |= {variable: str(fields.pop(path)) for path, variable in _VARIABLES.items() if path in fields}
    if "verify" in fields:
        verify = str(fields.pop("verify"))
        env["MPIFLOW_S3_VERIFY_TLS"] = "false" if verify.lower() == "false" else "true"
        if verify.lower() not in ("true", "false"):
            env["MPIFLOW_CA_BUNDLE"] = verify
    if "config_kwargs.proxies" in fields:
        env["MPIFLOW_S3_PROXIES"] = json.dumps(fields.pop("config_kwargs.proxies"))
    if fields.get("config_kwargs.signature_version") in ("unsigned", "s3v4", "v4"):
        unsigned = fields.pop("config_kwargs.signature_version") == "unsigned"
        env["MPIFLOW_S3_ANONYMOUS"] = str(unsigned).lower()
    if fields.pop("service_config.s3.extra_args.RequestPayer", None):
        env["MPIFLOW_S3_REQUESTER_PAYS"] = "true"
    _check_unused(connection, fields)
    return env


def _flatten(section: Any, conn_id: str, prefix: str = "") -> dict[str, Any]:
    """The fields that are set, by their dotted paths."""
    if not isinstance(section, Mapping):
        raise BadInput(f"In the connection {conn_id}, {prefix[:-1] or 'the extra'} is not a JSON object. Correct it.")
    fields: dict[str, Any] = {}
    for name, value in section.items():
        if value not in (None, ""):
            path = f"{prefix}{name}"
            is_section = any(known.startswith(f"{path}.") for known in _VARIABLES)
            fields |= _flatten(value, conn_id, f"{path}.") if is_section else {path: value}
    return fields


def _pop_credentials(connection: Connection, fields: dict[str, Any]) -> dict[str, str]:
    """Removes the credentials from `fields`, and returns them as variables."""
    in_extra, in_session = ([fields.pop(prefix + name, None) for name in _KEYS] for prefix in ("", "session_kwargs."))
    pairs = [(connection.login, connection.password), (in_extra[0], in_extra[1]), (in_session[0], in_session[1])]
    token = in_extra[2] or in_session[2]
    for key, secret in pairs:
        if key and secret:
            # Set the token even if empty: the worker's own token is not valid with these keys.
            values = str(key), str(secret), str(token or "")
            return {name.upper(): value for name, value in zip(_KEYS, values, strict=True)}
    if token or any(key or secret for key, secret in pairs):
        raise BadInput(
            f"The connection {connection.conn_id} has only part of its credentials. "
            "Give the access key as its login, and the secret key as its password."
        )
    return {}


def _pop_role_options(connection: Connection, fields: dict[str, Any]) -> dict[str, str]:
    """Each transfer assumes the role itself, and again before that runs out, so no temporary key is handed on."""
    if "role_arn" not in fields:
        return {}
    if (method := fields.pop("assume_role_method", "assume_role")) != "assume_role":
        raise BadInput(
            f"The connection {connection.conn_id} sets assume_role_method to {method}, and mpiflow has only "
            "assume_role. Put a web identity in a profile of the worker's AWS config file, and set profile_name."
        )
    options = fields.pop("assume_role_kwargs", {})
    if not isinstance(options, Mapping):
        raise BadInput(f"In the connection {connection.conn_id}, assume_role_kwargs is not a JSON object. Correct it.")
    external = {"ExternalId": fields.pop("external_id")} if "external_id" in fields else {}
    return {"MPIFLOW_S3_ROLE_OPTIONS": json.dumps({"RoleSessionName": "Airflow_mpiflow", **external, **options})}


def _check_unused(connection: Connection, fields: dict[str, Any]) -> None:
    if unsupported := [path for path, value in fields.items() if value and path.startswith(_UNSUPPORTED)]:
        raise BadInput(
            f"The connection {connection.conn_id} sets {', '.join(unsupported)}, which mpiflow cannot honour. "
            "Use a connection without that. A FIPS, dual-stack or accelerated endpoint can be its endpoint_url."
        )
    other_services = [p for p in fields if p.startswith("service_config.") and not p.startswith("service_config.s3.")]
    unused = [path for path in fields if path not in other_services]
    if connection.host:
        unused.append("host (an endpoint goes in endpoint_url)")
    if unused:
        log.warning("mpiflow does not use these fields of the connection %s: %s", connection.conn_id, ", ".join(unused))
