import contextlib
import http.server
import os
import ssl
import threading
import time
import traceback

import obstore
import pytest
import trustme
from obstore.exceptions import GenericError
from ti_flows import store
from ti_flows.store.backends import s3 as s3_backend
from ti_flows.store.reading.verification import verify

from scripts.s3_server import free_port
from tests.flows.store.driver import Run, complete, contents, identity, shown_steps

SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@contextlib.contextmanager
def server_that_echoes_credentials(status, tls=None):
    """As S3 does when it rejects a signature."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = f"<Error><Code>SignatureDoesNotMatch</Code><Request>{self.headers}</Request></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_write_whose_reply_is_lost_is_not_taken_for_a_rival(s3, monkeypatch):
    put, answered = obstore.put, set()

    def forgetful(bucket, key, data, **options):
        reply = put(bucket, key, data, **options)
        if (key, data) not in answered:
            answered.add((key, data))
            raise GenericError("connection closed before the reply")
        return reply

    monkeypatch.setattr(obstore, "put", forgetful)
    complete(s3, 2)
    assert shown_steps(s3) == [0, 1, 2]
    assert verify(s3).problems == []


def test_a_run_rides_out_a_short_outage_and_a_long_one_loses_nothing(s3, monkeypatch):
    put, back_at = obstore.put, 0
    nowhere = obstore.store.S3Store(
        "results",
        endpoint=f"http://127.0.0.1:{free_port()}",
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    monkeypatch.setattr(obstore, "put", lambda to, *a, **k: put(nowhere if time.monotonic() < back_at else to, *a, **k))
    with pytest.raises(store.StoreUnavailable, match="is unreachable"), Run(s3, 5) as run:
        back_at = time.monotonic() + 0.3
        run.advance(2)
        assert time.monotonic() > back_at
        monkeypatch.setattr(s3_backend, "WRITER_PATIENCE_SECONDS", 0.2)
        monkeypatch.setattr(s3_backend, "HURRIED_PATIENCE_SECONDS", 0.1)
        back_at = float("inf")
        run.advance(4)
    back_at = 0
    assert complete(s3, 5).resumed.step == 2
    assert shown_steps(s3) == list(range(6))


def test_an_unreachable_server_or_a_missing_bucket_is_a_clear_error(s3, monkeypatch):
    with pytest.raises(store.StoreUnavailable, match=r"s3://absent/run.*NoSuchBucket"):
        store.dry_run("s3://absent/run", identity(), 1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{free_port()}")
    with pytest.raises(store.StoreUnavailable, match=f"{endpoint} is unreachable"):
        store.dry_run(s3, identity(), 1)


@pytest.mark.parametrize("status", [400, 403])
def test_credentials_that_a_server_echoes_reach_no_error(s3, monkeypatch, status):
    with server_that_echoes_credentials(status) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        for action in (lambda: complete(s3, 1), lambda: store.open_input(f"{s3}/u.zarr", "u")):
            with pytest.raises(store.StoreError, match=f"{status}.*SignatureDoesNotMatch") as failure:
                action()
            shown = "".join(traceback.format_exception(failure.value))
            assert not any(os.environ[name] in shown for name in SECRETS)


def test_a_private_certificate_authority_is_trusted_only_when_it_is_named(s3, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with server_that_echoes_credentials(403, tls) as endpoint, authority.cert_pem.tempfile() as bundle:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(store.StoreUnavailable, match="InvalidCertificate"):
            store.read_head(s3)
        monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
        with pytest.raises(store.StoreUnavailable, match="answered 403"):
            store.read_head(s3)


def test_credentials_never_reach_the_store(s3):
    complete(s3, 1)
    stored = b"".join(contents(s3).values())
    assert b"test device" in stored
    assert not any(os.environ[name].encode() in stored for name in SECRETS)


@pytest.mark.parametrize(
    "url",
    ["s3://key:hunter2@bucket/run", "s3://key:hunter2/x@bucket", "s3://bucket/a?k=hunter2", "gs://hunter2", "s3://"],
)
def test_a_url_with_credentials_or_another_scheme_is_refused_without_being_repeated(url):
    with pytest.raises(store.Refused) as refusal:
        store.absolute(url)
    assert "hunter2" not in str(refusal.value)


def test_credentials_come_from_a_profile_and_their_absence_is_named(s3, monkeypatch, tmp_path):
    # Should the refusal ever break, the look-up must still go nowhere but to this test's own server.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", os.environ["AWS_ENDPOINT_URL"])
    for name in SECRETS:
        monkeypatch.delenv(name)
    with pytest.raises(store.Refused, match="No credentials for"):
        store.read_head(s3)
    (tmp_path / "credentials").write_text("[lab]\naws_access_key_id = DUMMY\naws_secret_access_key = dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    complete(s3, 1)
    assert store.read_head(s3).finished
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(store.Refused, match="profile `typo`"):
        store.read_head(s3)
