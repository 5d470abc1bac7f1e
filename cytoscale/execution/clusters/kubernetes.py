"""Workers as Pods, through Dask's operator. Its own `KubeCluster` cannot speak TLS."""

import itertools
import logging
import os
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
import kr8s
from distributed import Client, Security
from kr8s.objects import APIObject, Pod, Secret, new_class

from cytoscale.errors import ClusterError
from cytoscale.execution.clusters import fleet, manifests
from cytoscale.execution.clusters.manifests import CLUSTER, COMPONENT, DASK_API, PORT, Manifest
from cytoscale.execution.connection import NOTE_SECONDS, existing_cluster
from cytoscale.options.cluster import Cluster

log = logging.getLogger(__name__)

OPERATOR_SECONDS = 60  # allowed for Dask's operator to create the scheduler's Pod
FATAL_REASONS = (
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
)
KINDS: dict[str, Any] = {
    kind: new_class(kind, DASK_API) for kind in ("DaskCluster", "DaskWorkerGroup")
}
KINDS["Secret"] = Secret


@contextmanager
def start(options: Cluster, security: Security) -> Iterator["Pods"]:
    with ExitStack() as stack:
        with _plain_errors():
            pods = Pods(options)
            stack.callback(pods.remove)
            pods.create(security)
            scheduler = pods.await_scheduler()
        if "KUBERNETES_SERVICE_HOST" in os.environ:  # this runs in a Pod too
            address = f"tls://{scheduler.status.podIP}:{PORT}"
        else:
            local_port = stack.enter_context(scheduler.portforward(PORT, "auto"))
            address = f"tls://127.0.0.1:{local_port}"
        cure = "Check your right to forward ports or, from a Pod, the network policies."
        place = stack.enter_context(
            existing_cluster(address, cure=cure, security=security, set_as_default=True)
        )
        pods.client = place.client
        yield pods


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except kr8s.ServerError as error:
        cure = (
            "Check that the namespace exists, that Dask's operator is installed, and your rights."
        )
        raise ClusterError(f"Kubernetes refused: {error}\n{cure}") from None
    except (ValueError, OSError, httpx.HTTPError, kr8s.APITimeoutError) as error:
        raise ClusterError(
            f"Cannot reach Kubernetes: {error}. Check KUBECONFIG, and try `kubectl get pods`."
        ) from None


class Pods:
    client: Client

    def __init__(self, options: Cluster) -> None:
        self.options = options
        self.name = f"cytoscale-{uuid.uuid4().hex[:8]}"
        self.api = kr8s.api()
        self.namespace = options.namespace or self.api.namespace
        self.hint = f"See `kubectl describe pods -n {self.namespace} -l {CLUSTER}={self.name}`."
        self.objects: dict[tuple[str, str], APIObject] = {}
        self.owners: list[Manifest] = []
        self.numbers = itertools.count(1)

    def create(self, security: Security) -> None:
        cluster = self._create(manifests.dask_cluster(self.options, self.name))
        # Deleting the DaskCluster by hand then removes the rest too, the key included.
        owner = {"apiVersion": DASK_API, "kind": cluster.kind, "name": self.name}
        self.owners = [owner | {"uid": cluster.metadata.uid}]
        self._create(manifests.tls_secret(self.name, security))
        self.grow(fleet.bounds(self.options)[0])

    def await_scheduler(self) -> Pod:
        began = time.monotonic()
        note_after = NOTE_SECONDS
        while True:
            pods = self._pods("scheduler")
            waited = time.monotonic() - began
            for pod in pods:
                if pod.ready():
                    return pod
                if reason := _why_not_starting(pod):
                    raise ClusterError(f"The scheduler's Pod cannot start. {reason}")
            if not pods and waited > OPERATOR_SECONDS:
                raise ClusterError(
                    f"No Pod has appeared in the namespace {self.namespace}. Check that Dask's "
                    "operator is running and watches it, and see `kubectl get events`."
                )
            problem = f"The scheduler's Pod has not started in {waited:.0f} s."
            if self.options.wait and waited > self.options.wait:
                raise ClusterError(f"{problem} See `kubectl get events -n {self.namespace}`.")
            if waited > note_after:
                log.warning("%s %s Still waiting.", problem, self.hint)
                note_after *= 3
            time.sleep(0.5)

    def members(self) -> set[str]:
        return {name for kind, name in self.objects if kind == "DaskWorkerGroup"}

    def grow(self, count: int) -> None:
        with _plain_errors():
            for number in itertools.islice(self.numbers, count):
                name = f"{self.name}-{number}"
                self._create(manifests.worker_group(self.options, self.name, name))

    def ended(self, absent: Collection[str]) -> dict[str, str]:
        """Kubernetes itself replaces a lost Pod, so these are only those that cannot start."""
        pods = self._pods("worker") if absent else []
        reasons = {pod.labels["dask.org/workergroup-name"]: _why_not_starting(pod) for pod in pods}
        return {name: reasons[name] for name in absent if reasons.get(name)}

    def drop(self, names: Collection[str]) -> None:
        for name in names:
            self._delete(("DaskWorkerGroup", name))

    def remove(self) -> None:
        try:
            with _plain_errors():
                for key in list(self.objects):
                    self._delete(key)
        except ClusterError:
            command = f"kubectl delete daskcluster -n {self.namespace} {self.name}"
            log.warning("The cluster may not have been removed. Run `%s`.", command)

    def _create(self, manifest: Manifest) -> APIObject:
        manifest["metadata"] |= {"namespace": self.namespace, "ownerReferences": self.owners}
        resource = KINDS[manifest["kind"]](manifest, api=self.api)
        # Noted first, in case Ctrl-C comes between the request and its answer.
        self.objects[resource.kind, resource.name] = resource
        try:
            resource.create()
        except kr8s.ServerError:
            del self.objects[resource.kind, resource.name]
            raise
        return resource

    def _delete(self, key: tuple[str, str]) -> None:
        with suppress(kr8s.NotFoundError):
            self.objects[key].delete()
        del self.objects[key]

    def _pods(self, component: str) -> list[Any]:
        labels = {CLUSTER: self.name, COMPONENT: component}
        return list(self.api.get("pods", namespace=self.namespace, label_selector=labels))


def _why_not_starting(pod: Pod) -> str:
    for container in pod.raw.get("status", {}).get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") in FATAL_REASONS:
            last = container.get("lastState", {}).get("terminated", {})
            message = last.get("message") or last.get("reason") or waiting.get("message", "")
            ending = "\n    ".join(message.strip().splitlines()[-fleet.LOG_LINES :])
            return f"{waiting['reason']}: {ending}\nCheck image, secret and memory under [cluster]."
    return ""
