"""Four hosts that speak only TLS and share no folder: a driver, two workers and an S3 server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from cytoscale.execution.clusters import fleet
from tests.hosts.network import join_hosts
from tests.s3 import BUCKET, S3Server

WORKERS = ("worker1", "worker2")
DRIVER = Path(__file__).with_name("driver.py")
SCHEDULER_PORT = 8786
COSTS = ["seconds", "s3_in", "s3_out", "driver_bytes", "tasks"]
COSTS += ["scheduler_cpu", "driver_cpu", "worker_cpu"]


class S3Host(S3Server):
    """Only the S3 port is open to the other hosts."""

    def __init__(self, host):
        super().__init__(host.folder)
        self.host = host
        self.environment["AWS_ENDPOINT_URL"] = f"https://{host.address}:{self.ports['s3.port']}"

    def _spawn(self, command, **options):
        tls = ["-s3.cert.file=tls.crt", "-s3.key.file=tls.key"]
        return self.host.start([*command, f"-s3.ip.bind={self.host.address}", *tls], **options)

    def _takes_writes(self):
        url = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/{BUCKET}/"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(url, method="POST")
        s3_port = (self.host.address, self.ports["s3.port"])
        with suppress(OSError):
            self.host.call(socket.create_connection, s3_port).close()
            self.host.call(direct.open, request, None, 10).close()
            return True
        return False


class FourHosts(ExitStack):
    """The scheduler is on the driver's host, which alone sees the folder `data`."""

    def __init__(self, scratch, data, megabits=1000, delay=0.0005, settings=None):
        super().__init__()
        self.scratch = scratch
        self.data = data.resolve()
        self.links = (megabits, delay)
        self.settings = settings or {}
        self.workers = []

    def __enter__(self):
        with ExitStack() as stack:
            self.hosts = join_hosts(stack, self.scratch, ["driver", *WORKERS, "s3"], *self.links)
            for name in (*WORKERS, "s3"):
                self.hosts[name].hide(self.data)
            self._share_certificate()
            s3 = S3Host(self.hosts["s3"])
            self.address = f"tls://{self.hosts['driver'].address}:{SCHEDULER_PORT}"
            self.environment = self._environment() | s3.environment
            self._start_dask()
            s3.start()
            self.push(stack.pop_all())
        return self

    def run(self, fetch=False):
        """Run the default study, and yield each stage's `COSTS`. The next waits meanwhile.

        With `fetch`, the store ends up as study.zarr in the driver's folder.
        """
        host = self.hosts["driver"]
        shutil.rmtree(host.folder / "study.zarr", ignore_errors=True)
        command = [sys.executable, "-P", DRIVER, self.data, f"s3://{BUCKET}/{uuid.uuid4().hex}"]
        if fetch:
            command.append("study.zarr")
        log = host.folder / "driver.log"
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.driver = host.start(command, env=self.environment, **pipes)
        before = {}
        for line in self.driver.stdout:
            stage = json.loads(line) | self._totals()
            if before:
                yield stage | {name: stage[name] - before[name] for name in COSTS}
            before = stage
            os.write(self.driver.stdin.fileno(), b"\n")
        self.driver.communicate()
        assert self.driver.returncode == 0, log.read_text()[-4000:]

    def _totals(self):
        s3_in, s3_out = self.hosts["s3"].traffic()
        return {
            "seconds": time.monotonic(),
            "s3_in": s3_in,
            "s3_out": s3_out,
            "driver_bytes": sum(self.hosts["driver"].traffic()),
            "driver_cpu": cpu_seconds(self.driver),
            "worker_cpu": sum(map(cpu_seconds, self.workers)),
        }

    def _share_certificate(self):
        """One certificate is its own authority, as on the clusters that cytoscale starts."""
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cytoscale -days 2"
        request += f" -addext subjectAltName=IP:{self.hosts['s3'].address}"
        request += " -addext basicConstraints=critical,CA:FALSE -keyout tls.key -out tls.crt"
        subprocess.run(request.split(), cwd=self.scratch, check=True, capture_output=True)
        for host in self.hosts.values():
            shutil.copy(self.scratch / "tls.crt", host.folder)
            shutil.copy(self.scratch / "tls.key", host.folder)

    def _environment(self):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
        }
        ours = {
            "SSL_CERT_FILE": str(self.scratch / "tls.crt"),
            "DASK_SCHEDULER_ADDRESS": self.address,
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "tls.crt",
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": "tls.crt",
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": "tls.key",
        }
        return inherited | ours | self.settings

    def _start_dask(self):
        self._start("driver", ["distributed.cli.dask_scheduler", "--host", self.address])
        for name in WORKERS:
            self.start_worker(name)

    def start_worker(self, name):
        command = [fleet.WORKER, self.address, "--host", self.hosts[name].address, "--name", name]
        command += ["--nthreads", "1", "--memory-limit", "4GB", "--no-nanny"]
        self.workers.append(self._start(name, command, fleet.WORKER_ENVIRONMENT))

    def _start(self, name, command, settings=None):
        host = self.hosts[name]
        command = [sys.executable, "-m", *command, *fleet.HTTP_ON_LOOPBACK]
        command += fleet.tls_arguments(self.scratch)
        environment = self.environment | (settings or {})
        with (host.folder / "dask.log").open("a") as log:
            return host.start(command, env=environment, stdout=log, stderr=log)


def cpu_seconds(entry):
    """Return the processor time of what `Host.start` started, whether or not it has ended."""
    process = psutil.Process(entry.pid)  # which stays until it is waited for
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children()])
