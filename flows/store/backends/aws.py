"""Connecting to S3 from the standard AWS variables, and keeping credentials out of messages."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.store import S3Store
from ti_flows.store.errors import Refused

# A stalled commit must be tried again before the writer's lease lapses.
SILENCE_SECONDS = 15.0
# The server is silent until an upload is complete, and obstore does not count the bytes that it sends as progress.
LARGE_UPLOAD_SECONDS = 60.0
LARGE_UPLOAD_BYTES = 2 << 20
# Within five minutes of this, obstore asks again at each request. So botocore, which knows the expiry, decides.
_PROFILE_TTL = timedelta(minutes=1)
_TIMEOUTS = ("timeout", "read_timeout", "connect_timeout")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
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


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def _profile_options() -> dict[str, Any]:
    """The region, the server and the credentials, as far as the profile has them. obstore reads no profiles."""
    from botocore.session import Session
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = Session()
    try:
        if region := _first_set(*_REGIONS):
            session.set_config_variable("region", region)  # For assuming a role: botocore ignores AWS_REGION.
        profile = session.get_scoped_config()
        options: dict[str, Any] = {"region": profile.get("region"), "endpoint": profile.get("endpoint_url")}
        session.get_component("credential_provider").remove("iam-role")  # obstore asks for the instance's role.
        if session.get_credentials():
            options["credential_provider"] = Boto3CredentialProvider(session, ttl=_PROFILE_TTL)
    except Exception as error:  # A parser's message may quote the file, so only the kind of fault is shown.
        name = session.profile or "default"
        raise Refused(f"The AWS profile `{name}` gives no credentials ({type(error).__name__}).") from None
    return {name: value for name, value in options.items() if value}


def _timeouts(silence_seconds: float) -> dict[str, Any]:
    """obstore forgets its own variables for these as soon as it is given any option for the client."""
    chosen = {name: value for name in _TIMEOUTS if (value := os.environ.get(f"AWS_{name.upper()}"))}
    if "timeout" in chosen:
        return chosen
    # The limit on a whole request cannot be switched off, and must not end a long download that is moving.
    return {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=silence_seconds), **chosen}


def connect(location: str, *, retries: int = 3, for_large_uploads: bool = False) -> S3Store:
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    options: dict[str, Any] = {}
    if not _first_set(*_CREDENTIAL_SOURCES) and not _is_on("AWS_SKIP_SIGNATURE"):
        options = _profile_options()
        # obstore itself ignores this variable.
        if "credential_provider" not in options and _is_on("AWS_EC2_METADATA_DISABLED"):
            raise Refused(
                f"No credentials for {location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
                "or AWS_SKIP_SIGNATURE=true for a public bucket."
            )
    if region := _first_set(*_REGIONS):
        options["region"] = region
    client: Any = _timeouts(LARGE_UPLOAD_SECONDS if for_large_uploads else SILENCE_SECONDS)
    if endpoint := _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT") or options.get("endpoint"):
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint):
            raise Refused(
                "AWS_ENDPOINT_URL, or a profile's endpoint_url, must have the form https://HOST[:PORT], "
                "with no credentials in it."
            )
        options["endpoint"] = endpoint.rstrip("/")
        client["allow_http"] = endpoint.startswith("http://")
    try:
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            client["root_certificate"] = Path(bundle).read_bytes()
        # Long enough for one more try after a stall. A run that is stopping cannot cut obstore's retries short.
        retry: Any = {"max_retries": retries, "retry_timeout": timedelta(seconds=1.5 * SILENCE_SECONDS)}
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
