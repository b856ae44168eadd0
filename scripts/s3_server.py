"""A moto S3 server on loopback, for the tests and the soak."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator

BUCKET = "results"
START_SECONDS = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def aws_environment(endpoint: str) -> dict[str, str]:
    """Dummy credentials, and nothing that could lead a client to another host."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "DUMMYKEYID0123456789",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-0123456789",
        "AWS_SESSION_TOKEN": "dummy-token-0123456789",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


@contextlib.contextmanager
def s3_server() -> Iterator[str]:
    """Yield the endpoint of a new server that has the one bucket BUCKET."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= aws_environment(endpoint)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while True:
                try:
                    opener.open(urllib.request.Request(f"{endpoint}/{BUCKET}", method="PUT"), timeout=60).close()
                    break
                except OSError as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError("moto's server did not start; is moto[s3,server] installed?") from error
                    time.sleep(0.1)
            yield endpoint
        finally:
            server.kill()
