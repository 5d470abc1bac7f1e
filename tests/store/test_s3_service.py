"""Slow links, refusals and credentials, against a loopback server that answers as it is told."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import obstore.store
import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.locations import bucket, location

OBJECT = location("s3://lab/object")
SILENT_SECONDS = 1.0


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        self.server.requests.append(self)
        self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def begin(self, status, size):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.send_header("ETag", '"tag"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()

    def reply(self, status, body=b""):
        self.begin(status, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.closing = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        monkeypatch.setattr(bucket, "RETRIES", {"max_retries": 0})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def signed(server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    return server


@pytest.fixture
def impatient(signed, monkeypatch):
    monkeypatch.setattr(bucket, "SILENT_SECONDS", SILENT_SECONDS)
    return signed


def test_a_slow_download_finishes(impatient):
    def trickle(request):
        request.begin(200, 20)
        for _ in range(20):
            request.wfile.write(b"x")
            time.sleep(SILENT_SECONDS / 10)

    impatient.answer = trickle
    assert OBJECT.read_bytes() == b"x" * 20
    # Waiting out obstore's own 30 seconds would be too slow a way to show that they are lifted.
    with OBJECT._request() as store:
        assert re.search("day|month|year", store.client_options["timeout"])


@pytest.mark.parametrize("from_file", [False, True])
def test_a_slow_upload_finishes(impatient, tmp_path, from_file):
    def sip(request):
        for _ in range(15):
            received.append(request.rfile.read(10_000))
            time.sleep(SILENT_SECONDS / 10)
        request.reply(200)

    content, received = b"0123456789" * 15_000, []
    impatient.answer = sip
    if from_file:
        (tmp_path / "file").write_bytes(content)
        OBJECT.upload(tmp_path / "file")
    else:
        OBJECT.write_bytes(content)
    assert b"".join(received) == content


@pytest.mark.parametrize("transfer", [OBJECT.read_bytes, lambda: OBJECT.write_bytes(b"cells")])
def test_a_stalled_transfer_ends(impatient, transfer):
    def stall(request):
        if request.command == "GET":
            request.begin(200, 20)
            request.wfile.write(b"x")
        waited_out.append(not impatient.closing.wait(20))

    impatient.answer, waited_out = stall, []
    with pytest.raises(CytoscaleError, match="fell silent"):
        transfer()
    assert not waited_out


@pytest.mark.parametrize(
    "send", [lambda: OBJECT.delete([""]), lambda: OBJECT.write_bytes(b"holder", over='"tag"')]
)
def test_a_stalled_deletion_or_conditional_write_is_sent_again(impatient, send):
    def stall_once(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        if len(impatient.requests) == 1:
            impatient.closing.wait(20)
        else:
            request.reply(200, b"<DeleteResult><Deleted><Key>object</Key></Deleted></DeleteResult>")

    impatient.answer = stall_once
    send()
    assert len(impatient.requests) == 2


def test_a_deletion_that_always_stalls_ends(impatient, monkeypatch):
    monkeypatch.setattr(bucket, "RESEND_SECONDS", 0)
    impatient.answer = lambda _: impatient.closing.wait(20)
    with pytest.raises(CytoscaleError, match="fell silent"):
        OBJECT.delete([""])


@pytest.mark.parametrize(
    ("status", "code", "more", "message"),
    [
        (301, "PermanentRedirect", "", "another region. Set AWS_REGION to the bucket's"),
        (400, "AuthorizationHeaderMalformed", "<Region>eu-west-2</Region>", "REGION to eu-west-2"),
        (400, "AuthorizationHeaderMalformed", "<Region>hunter2</Region>", "to the bucket's"),
        (400, "ExpiredToken", "<Token-0>hunter2</Token-0>", "session token .* has expired"),
        (403, "InvalidTokenId", "", "session token .* is not valid"),
        (403, "RequestTimeTooSkewed", "", "clock is wrong"),
        (403, "AccessDenied", "", "refused access"),
        (400, "InvalidArgument", "", "status 400"),
    ],
)
def test_a_refusal_names_its_cause_whatever_was_asked(signed, status, code, more, message):
    body = f"<Error><Code>{code}</Code><Message>hunter2</Message>{more}</Error>"
    signed.answer = lambda request: request.reply(status, body.encode())
    for ask in (OBJECT.stat, OBJECT.read_bytes, OBJECT.objects, lambda: OBJECT.write_bytes(b"")):
        with pytest.raises(CytoscaleError, match=message) as refusal:
            ask()
        assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "no credentials for s3://lab. Set AWS_ACCESS_KEY_ID"),
        ({"ROLE_ARN": "role"}, "no credentials for s3://lab. Set AWS_ACCESS_KEY_ID"),
        ({"ACCESS_KEY_ID": "key"}, "AWS_SECRET_ACCESS_KEY has no value"),
        ({"WEB_IDENTITY_TOKEN_FILE": "token"}, "AWS_ROLE_ARN has no value"),
        ({"CONTAINER_CREDENTIALS_FULL_URI": "{url}"}, "AUTHORIZATION_TOKEN_FILE has no value"),
        ({"CONTAINER_AUTHORIZATION_TOKEN_FILE": "token"}, "FULL_URI has no value"),
        ({"CONTAINER_CREDENTIALS_RELATIVE_URI": ""}, "RELATIVE_URI has no value"),
        (
            {"CONTAINER_CREDENTIALS_FULL_URI": "{url}", "METADATA_ENDPOINT": "{url}"},
            "AUTHORIZATION_TOKEN_FILE has no value",
        ),
    ],
)
def test_without_whole_credentials_nothing_is_asked(server, monkeypatch, given, message):
    # Were the guard to fail, there would be no client to look for credentials elsewhere.
    monkeypatch.setattr(obstore.store, "S3Store", None)
    monkeypatch.delenv("AWS_METADATA_ENDPOINT")
    for name, value in given.items():
        monkeypatch.setenv(f"AWS_{name}", value.format(url=server.url))
    with pytest.raises(CytoscaleError, match=message):
        cytoscale.open("s3://lab/store")


def test_whole_container_credentials_sign_the_requests(server, monkeypatch, tmp_path):
    keys = b'{"AccessKeyId": "lent", "SecretAccessKey": "s", "Token": "t", '
    keys += b'"Expiration": "2999-01-01T00:00:00Z"}'
    server.answer = lambda request: request.reply(200, keys if request.path == "/keys" else b"x")
    (tmp_path / "token").write_text("proof")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{server.url}/keys")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    assert OBJECT.read_bytes() == b"x"
    asking, reading = server.requests
    assert asking.headers["Authorization"] == "proof"
    assert "Credential=lent/" in reading.headers["Authorization"]


def test_an_obstore_that_is_too_old_is_named(signed, monkeypatch):
    def old_store(*_, **__):
        raise ValueError("Invalid key: read_timeout.")  # the words of 0.9 and 0.10

    monkeypatch.setattr(obstore.store, "S3Store", old_store)
    with pytest.raises(CytoscaleError, match="pip install --upgrade obstore"):
        OBJECT.read_bytes()
