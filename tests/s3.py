"""A real S3 server on loopback: SeaweedFS."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress

import psutil

BUCKET, ACCESS_KEY, SECRET_KEY = "cyto", "test-access-key", "test-secret-7f3a9c"
PORTS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


class S3Server:
    """Keeps its objects and ports when it is stopped and started again."""

    def __init__(self, folder):
        self.folder, self.ports = folder, dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
        }
        identity = {
            "name": "test",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "data").mkdir(parents=True)
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        command = ["weed", "server", "-dir=data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
        command += ["-s3", "-s3.port.iceberg=0", "-s3.config=s3.json", "-volume.preStopSeconds=0"]
        command += [f"-{name}={port}" for name, port in self.ports.items()]
        environment = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true"}
        with (self.folder / "log").open("a") as log:
            self.process = self._spawn(
                command, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
        deadline = time.monotonic() + 120
        while not self._takes_writes():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            assert time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.2)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _spawn(self, command, **options):
        return psutil.Popen(command, cwd=self.folder, **options)

    def _takes_writes(self):
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        # A folder under the filer's /buckets is a bucket.
        url = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/{BUCKET}/"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        store = S3Store(
            BUCKET,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        with suppress(OSError, BaseError):
            with suppress(urllib.error.HTTPError):
                direct.open(urllib.request.Request(url, method="POST"), timeout=10).close()
            store.put("ready", b"ready" * 1000)
            return True
        return False
