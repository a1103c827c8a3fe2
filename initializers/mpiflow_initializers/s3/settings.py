"""The endpoint, region and credentials for S3, under the names that AWS, OpenShift AI and Kubeflow Trainer use."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.http.client import NETWORK_POLICY_HINT, Options
from mpiflow_initializers.locations import with_scheme

_AWS = re.compile(r"https://s3(?:\.([a-z]{2}(?:-[a-z]+)+-\d))?\.amazonaws\.com")
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_S3_ENDPOINT", "S3_ENDPOINT_URL", "S3_ENDPOINT")


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None = None

    def __repr__(self) -> str:
        return "Keys(...)"


class Settings(NamedTuple):
    endpoint: str | None
    """None for AWS itself."""
    region: str
    keys: Callable[[], Keys] | None
    """Returns current keys, refreshed if need be. None for unsigned requests."""
    addressing_style: str | None
    connection: Options


class _Role(NamedTuple):
    arn: str
    options: dict[str, Any]
    """More arguments for STS's AssumeRole, such as ExternalId."""


class _Identity(NamedTuple):
    anonymous: bool = False
    keys: Keys | None = None
    profile: str | None = None
    role: _Role | None = None


def configured_endpoint(credentials: Credentials) -> str | None:
    """Trainer's `ENDPOINT` is too common a word to count in the environment, unless Trainer's other names are there."""
    trainer = "ENDPOINT" in credentials.secret or credentials.get("ACCESS_KEY_ID", "STORAGE_URI")
    endpoint = credentials.get(*_ENDPOINTS, *(["ENDPOINT"] if trainer else []))
    return with_scheme(endpoint) if endpoint else None


def is_configured(credentials: Credentials) -> bool:
    """Whether anything here names a store or an identity. No service is asked, so a VM's own role does not count."""
    names = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
    paths = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    has_file = any(os.path.exists(os.path.expanduser(credentials.get(name) or path)) for name, path in paths.items())
    return bool(has_file or configured_endpoint(credentials) or credentials.get(*names))


def load_settings(credentials: Credentials) -> Settings:
    """botocore's session is slow to load, so it is created only for what the variables leave open."""
    endpoint = configured_endpoint(credentials)
    region = credentials.get("AWS_REGION", "AWS_DEFAULT_REGION", "REGION")
    anonymous, given, profile, role = _identity(credentials)
    connection = _connection(credentials)
    keys = (lambda: given) if given else None
    config: dict[str, Any] = {}
    has_config = os.path.exists(os.path.expanduser(credentials.get("AWS_CONFIG_FILE") or "~/.aws/config"))
    if has_config or profile or role or not (given or anonymous):
        with _boto_errors():
            session = _session(credentials, profile, connection)
            config = session.get_scoped_config()
            region = region or config.get("region")
            endpoint = endpoint or _endpoint_in(config, session.full_config)
            if role or not (given or anonymous):
                keys = _credential_chain(session, given, role, _sts_endpoint(credentials, endpoint), region)
    if aws := _AWS.fullmatch(endpoint or ""):  # Left to the client, which follows a bucket to its region.
        endpoint, region = None, aws[1] or region
    if region in (None, "auto") and not (endpoint and "r2.cloudflarestorage" in endpoint):
        region = "us-east-1"
    style = credentials.get("AWS_S3_ADDRESSING_STYLE") or config.get("s3", {}).get("addressing_style")
    return Settings(endpoint, region or "auto", keys, style, connection)


def _identity(credentials: Credentials) -> _Identity:
    """The first layer with an identity decides: a secret's key must not be paired with the environment's token."""
    secret, connection, environment = credentials.layers
    for layer in (secret, connection, environment):
        # The environment's own profile is left to botocore, which ranks it below the environment's other credentials.
        profile = None if layer is environment else layer.get("AWS_PROFILE")
        if layer.flag("MPIFLOW_S3_ANONYMOUS") and credentials.flag("MPIFLOW_S3_ANONYMOUS"):
            return _Identity(anonymous=True)
        if (keys := _keys_in(layer)) or profile:
            if layer is secret and connection.get("ROLE_ARN"):  # A connection's role is not for a secret's keys.
                return _Identity(False, keys, profile, _role_in(secret))
            role = _role_in(secret) or _role_in(connection if layer is connection else credentials)
            return _Identity(False, keys, profile, role)
    return _Identity(role=_role_in(secret) or _role_in(credentials))


def _role_in(layer: Credentials) -> _Role | None:
    if not (arn := layer.get("ROLE_ARN")):
        return None
    try:
        return _Role(arn, {**json.loads(layer.get("MPIFLOW_S3_ROLE_OPTIONS") or "{}")})
    except (ValueError, TypeError):
        raise BadInput('MPIFLOW_S3_ROLE_OPTIONS is not a JSON object such as {"ExternalId": "team-a"}.') from None


def _sts_endpoint(credentials: Credentials, s3: str | None) -> str | None:
    """A store other than AWS serves STS at its own address, unless the layer that names the store names another."""
    for layer in credentials.layers:
        if sts := layer.get("AWS_ENDPOINT_URL_STS"):
            return with_scheme(sts)
        if configured_endpoint(layer):
            break
    return None if s3 is None or ".amazonaws.com" in s3 else s3


def _keys_in(layer: Credentials) -> Keys | None:
    for prefix in ("AWS_", ""):
        names = f"{prefix}ACCESS_KEY_ID", f"{prefix}SECRET_ACCESS_KEY"
        key, secret = map(layer.get, names)
        if key and secret:
            return Keys(key, secret, layer.get(f"{prefix}SESSION_TOKEN"))
        if key or secret:
            given, absent = names if key else reversed(names)
            raise BadInput(f"{given} is set but {absent} is not. Set both.")
    return None


def _connection(credentials: Credentials) -> Options:
    return Options(
        verify=(credentials.get("MPIFLOW_S3_VERIFY_TLS") or "").lower() != "false",
        proxies=_proxies(text) if (text := credentials.get("MPIFLOW_S3_PROXIES")) else None,
        connect_timeout=credentials.seconds("MPIFLOW_S3_CONNECT_TIMEOUT"),
        read_timeout=credentials.seconds("MPIFLOW_S3_READ_TIMEOUT"),
    )


def _proxies(text: str) -> dict[str, str]:
    try:
        return {scheme: str(address) for scheme, address in json.loads(text).items() if address}
    except (ValueError, AttributeError):
        raise BadInput('MPIFLOW_S3_PROXIES is not a JSON object such as {"https": "http://proxy:3128"}.') from None


def _session(credentials: Credentials, profile: str | None, connection: Options) -> Any:
    """A profile that is named here outranks the environment's keys and web identity."""
    import botocore.config
    import botocore.session

    session = botocore.session.Session(profile=profile)
    if (bundle := credentials.get("MPIFLOW_CA_BUNDLE")) or not connection.verify:
        session.set_config_variable("ca_bundle", connection.verify and bundle)
    if connection.proxies is not None:
        session.set_default_client_config(botocore.config.Config(proxies=connection.proxies))
    return session


def _endpoint_in(profile: dict[str, Any], config: dict[str, Any]) -> str | None:
    service = config.get("services", {}).get(profile.get("services"), {}).get("s3", {})
    endpoint = service.get("endpoint_url") or profile.get("endpoint_url")
    return with_scheme(endpoint) if endpoint else None


def _credential_chain(
    session: Any, given: Keys | None, role: _Role | None, sts: str | None, region: str | None
) -> Callable[[], Keys] | None:
    from botocore import credentials as boto

    found: Any = boto.Credentials(*given) if given else session.get_credentials()
    if found is None and role:
        raise BadInput(f"There are no credentials with which to assume {role.arn}. Give keys or a profile with it.")
    if found is None:
        return None
    if role:
        region = "us-east-1" if region in (None, "auto") else region

        def client(service: str, **keys: str) -> Any:
            return session.create_client(service, region_name=region, endpoint_url=sts, **keys)

        fetcher = boto.AssumeRoleCredentialFetcher(client, found, role.arn, role.options)
        found = boto.DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")

    def keys() -> Keys:
        with _boto_errors():
            frozen = found.get_frozen_credentials()
        return Keys(frozen.access_key, frozen.secret_key, frozen.token)

    return keys


@contextmanager
def _boto_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError, ConnectTimeoutError, EndpointConnectionError

    try:
        yield
    except (ConnectTimeoutError, EndpointConnectionError) as error:
        raise MpiflowError(f"Cannot get S3 credentials: {error}. Check the network. {NETWORK_POLICY_HINT}") from error
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise MpiflowError(f"Cannot get S3 credentials: {error}. Check the AWS profile or role.") from error
