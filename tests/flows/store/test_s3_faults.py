"""Slow and troubled servers, and credentials that expire. The server is moto, behind a proxy."""

import itertools
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from ti_flows import store
from ti_flows.store.backends import aws
from ti_flows.store.backends import s3 as s3_backend
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.process import new_holder
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Run, complete
from tests.flows.store.proxy import proxy_to

CHUNK, HEAD = "series.zarr/u/c.1.0.0", "series.zarr/zarr.json"


@pytest.fixture
def proxy(s3, s3_endpoint, monkeypatch):
    with proxy_to(s3_endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def aws_files(proxy, monkeypatch, tmp_path):
    """A folder for `config` and `credentials`, which are then the only source of credentials and of a region."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", proxy.url)  # Even if all goes wrong, no other host is asked.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.url)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return tmp_path


def profile(key_id, **settings):
    settings |= {"aws_access_key_id": key_id, "aws_secret_access_key": "dummy"}
    return "[default]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items())


def trouble(proxy, method, key, answer, times=1):
    """Gives the requests for that key, of which the first few get the answer."""
    requests = []

    def rule(exchange):
        if exchange.command == method and exchange.path.endswith(key):
            requests.append(exchange.seen)
            if len(requests) <= times:
                return answer(exchange)
        exchange.forward()

    proxy.rule = rule
    return requests


def late(exchange):
    time.sleep(1.5)
    exchange.forward()


def assert_sound(output, steps):
    assert store.read_head(output).series.count == steps + 1
    assert verify(output).problems == []


@pytest.mark.parametrize(("method", "key", "lands"), [("PUT", CHUNK, False), ("PUT", HEAD, True), ("GET", HEAD, False)])
def test_a_stall_that_outlasts_the_patience_is_still_retried(s3, proxy, monkeypatch, method, key, lands):
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 2.0)
    monkeypatch.setattr(s3_backend, "WRITER_PATIENCE_SECONDS", 1.9)
    requests = trouble(proxy, method, key, lambda exchange: (lands and exchange.ask_s3(), exchange.stall()))
    complete(s3, 1)
    assert len(requests) > 1
    assert_sound(s3, 1)


def test_a_download_may_take_any_time_while_it_moves(s3, proxy, monkeypatch):
    store.write_file(f"{s3}/file", data := bytes(range(256)) * 100)
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 1.0)
    trouble(proxy, "GET", "file", lambda exchange: exchange.forward(pieces=50, pause=0.05), times=99)
    assert store.read_file(f"{s3}/file") == data
    assert aws.connect(s3).client_options["timeout"] == "1day"


def test_a_large_upload_is_given_longer_than_other_requests(s3, proxy, monkeypatch):
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 1.0)
    backend = open_backend(s3)
    backend.acquire(new_holder(None))
    requests = trouble(proxy, "PUT", "large", late)
    backend.put("large", bytes(aws.LARGE_UPLOAD_BYTES + 1))
    backend.release()
    assert len(requests) == 1


def test_aws_timeout_raises_the_limit_or_lowers_it(s3, proxy, monkeypatch):
    store.write_file(f"{s3}/file", b"data")
    trouble(proxy, "GET", "file", late, times=99)
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 0.2)
    monkeypatch.setenv("AWS_TIMEOUT", "600s")
    assert store.read_file(f"{s3}/file") == b"data"
    assert aws.connect(s3).client_options["timeout"] == "600s"
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 5.0)
    monkeypatch.setenv("AWS_TIMEOUT", "100ms")
    with pytest.raises(store.StoreUnavailable, match="TimedOut"):
        store.read_file(f"{s3}/file")
    monkeypatch.setenv("AWS_TIMEOUT", "600")
    with pytest.raises(store.Refused, match="600"):
        store.read_file(f"{s3}/file")


@pytest.mark.parametrize("key", [CHUNK, HEAD])
@pytest.mark.parametrize("refusal", [(400, "RequestTimeout"), (409, "ConditionalRequestConflict"), (503, "SlowDown")])
def test_a_passing_refusal_is_retried_after_a_pause(s3, proxy, key, refusal):
    requests = trouble(proxy, "PUT", key, lambda exchange: exchange.refuse(*refusal), times=3)
    complete(s3, 1)
    assert all(second.at - first.at >= 0.05 for first, second in itertools.pairwise(requests[:4]))
    assert requests[3].at - requests[0].at >= 0.3
    assert_sound(s3, 1)


def test_a_conflict_over_a_plain_write_is_retried_and_a_lasting_refusal_is_not(s3, proxy):
    trouble(proxy, "PUT", "file", lambda exchange: exchange.refuse(409, "OperationAborted"))
    store.write_file(f"{s3}/file", b"data")
    assert store.read_file(f"{s3}/file") == b"data"
    requests = trouble(proxy, "PUT", CHUNK, lambda exchange: exchange.refuse(400, "InvalidRequest"))
    with pytest.raises(store.StoreUnavailable, match="InvalidRequest"):
        complete(s3, 1)
    assert len(requests) == 1


def test_credentials_of_a_profile_are_renewed_before_they_expire(s3, proxy, aws_files):
    def issue(key_id, minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        issued = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": "dummy", "Expiration": expiry}
        (aws_files / "issued").write_text(json.dumps(issued))

    def key_used():
        time.sleep(0.11)  # obstore asks for credentials at most ten times a second.
        backend.read("file")
        return proxy.seen[-1].key_id

    (aws_files / "config").write_text(f"[default]\ncredential_process = cat {aws_files / 'issued'}\n")
    issue("SHORT", 6)
    backend = open_backend(s3)
    assert key_used() == "SHORT"
    issue("LONG", 60)
    assert key_used() == "LONG"
    issue("NEEDLESS", 60)
    assert key_used() == "LONG"


@pytest.mark.parametrize("first_refused", ["PUT", "HEAD"])
def test_a_run_whose_token_expires_goes_on_once_the_profile_has_a_new_one(s3, proxy, aws_files, first_refused):
    refused = []

    def rule(exchange):
        if exchange.seen.key_id == "NEW" or (exchange.command != first_refused and not refused):
            return exchange.forward()
        refused.append(exchange.seen)
        if len(refused) == 2:
            (aws_files / "credentials").write_text(profile("NEW"))
        exchange.refuse(400, "ExpiredToken")

    (aws_files / "credentials").write_text(profile("OLD"))
    with Run(s3, 1) as run:
        store.write_file(f"{s3}/{CHUNK}", b"torn")  # A write over a key that exists takes a HEAD.
        proxy.rule = rule
        run.advance(1)
        run.finish()
    assert len(refused) >= 2
    assert_sound(s3, 1)


def test_a_token_that_stays_expired_is_named(s3, proxy):
    proxy.rule = lambda exchange: exchange.refuse(400, "ExpiredToken")
    with pytest.raises(store.StoreUnavailable, match="ExpiredToken"):
        store.read_head(s3)


@pytest.mark.parametrize(
    ("variables", "region"),
    [
        ({}, "eu-north-1"),
        ({"AWS_DEFAULT_REGION": "us-west-1"}, "us-west-1"),
        ({"AWS_DEFAULT_REGION": "us-west-1", "AWS_REGION": "us-west-2"}, "us-west-2"),
    ],
)
def test_a_profile_in_the_config_file_is_found_and_variables_win(s3, proxy, aws_files, monkeypatch, variables, region):
    (aws_files / "config").write_text(profile("CONFIG", region="eu-north-1", endpoint_url="http://127.0.0.1:1"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert store.read_head(s3) is None
    assert {(seen.key_id, seen.region) for seen in proxy.seen} == {("CONFIG", region)}


def test_a_profile_may_name_the_server(s3, proxy, aws_files, monkeypatch):
    (aws_files / "config").write_text(profile("CONFIG", endpoint_url=proxy.url))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert aws.connect(s3).config["endpoint"] == proxy.url  # No request is sent, lest it go to AWS.


def test_a_profile_without_credentials_leaves_them_to_the_instances_role(s3, proxy, aws_files, monkeypatch):
    def rule(exchange):
        if not exchange.path.startswith("/latest/"):
            return exchange.forward()
        role = {"AccessKeyId": "ROLE", "SecretAccessKey": "dummy", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
        exchange.reply(200, json.dumps(role) if exchange.path.endswith("/lab") else "lab")

    (aws_files / "config").write_text("[default]\nregion = eu-north-1\n")
    with pytest.raises(store.Refused, match="No credentials for"):
        store.read_head(s3)
    proxy.rule = rule
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")  # Both libraries have been told to ask the proxy.
    assert store.read_head(s3) is None
    assert (proxy.seen[-1].key_id, proxy.seen[-1].region) == ("ROLE", "eu-north-1")
