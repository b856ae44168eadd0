"""Connecting to S3 from the standard AWS variables, and keeping credentials out of messages."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.store import S3Store
from ti_flows.store.errors import Refused

_SECRETS = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)
# With any of these, obstore finds its credentials, or needs none, without asking for instance metadata.
_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _has_profile() -> bool:
    shared = os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    return bool(os.environ.get("AWS_PROFILE")) or os.path.isfile(shared)


def _profile_credentials() -> Any:
    """obstore reads no profiles, so they go through boto3."""
    try:
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise Refused(
            "Credentials from an AWS profile need boto3: `pip install boto3`, "
            "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from None
    try:
        return Boto3CredentialProvider()
    except Exception as error:  # A parser's message may quote the file, so only the kind of fault is shown.
        profile = os.environ.get("AWS_PROFILE", "default")
        raise Refused(f"The AWS profile `{profile}` gives no credentials ({type(error).__name__}).") from None


def connect(location: str, *, retries: int = 0) -> S3Store:
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    options: dict[str, Any] = {}
    if not any(map(os.environ.get, _CREDENTIAL_SOURCES)) and not _is_on("AWS_SKIP_SIGNATURE"):
        if _has_profile():
            options["credential_provider"] = _profile_credentials()
        elif _is_on("AWS_EC2_METADATA_DISABLED"):  # obstore itself ignores this variable.
            raise Refused(
                f"No credentials for {location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
                "or AWS_SKIP_SIGNATURE=true for a public bucket."
            )
    client: Any = {}
    endpoint = next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), "")
    if endpoint:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint):
            raise Refused("AWS_ENDPOINT_URL must have the form https://HOST[:PORT], with no credentials in it.")
        options["endpoint"] = endpoint.rstrip("/")
        client["allow_http"] = endpoint.startswith("http://")
    if "AWS_TIMEOUT" not in os.environ:
        client["timeout"] = timedelta(seconds=60)
    try:
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            client["root_certificate"] = Path(bundle).read_bytes()
        retry: Any = {"max_retries": retries}
        return S3Store(bucket, prefix=prefix or None, client_options=client, retry_config=retry, **options)
    except Exception as error:
        raise Refused(f"Cannot use {location} with these AWS settings: {explain(error)}") from None


def explain(error: BaseException) -> str:
    """One line on a failed request. Servers echo keys, tokens and signatures, so of a reply only its code is kept."""
    text = str(error)
    summary = text.partition("\n\nDebug source")[0]
    if status := re.search(r"status code: (\d{3}[A-Za-z ]*)", summary):
        code = re.search(r"<Code>(\w+)</Code>", summary)
        summary = f"the server answered {status[1].strip()}" + (f" ({code[1]})" if code else "")
    elif cause := re.search(r"Connection refused|Connection reset|dns error|TimedOut|[Ii]nvalidCertificate", text):
        server = re.search(r"https?://[^/\s]+", summary)
        summary = f"{server[0] if server else 'the server'} is unreachable ({cause[0]})"
    summary = re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", " ".join(summary.split()))
    for secret in filter(None, map(os.environ.get, _SECRETS)):
        summary = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", summary)
    return summary[:400]
