import os
import uuid

import pytest

from scripts.s3_server import BUCKET, aws_environment, s3_server


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """A new s3:// URL, with the environment set to reach it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path / "out")


@pytest.fixture(params=["disk", "s3"])
def output(request):
    return request.getfixturevalue(request.param)
