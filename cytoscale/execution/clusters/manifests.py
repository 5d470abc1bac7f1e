"""What a cluster consists of on Kubernetes. deploy/helm describes the same Pods."""

from typing import Any

from distributed import Security

from cytoscale.execution.clusters import fleet
from cytoscale.options.cluster import Cluster

DASK_API = "kubernetes.dask.org/v1"
CLUSTER = "dask.org/cluster-name"
COMPONENT = "dask.org/component"
PORT = 8786
KEYS = "/etc/cytoscale/tls"
Manifest = dict[str, Any]


def dask_cluster(options: Cluster, name: str) -> Manifest:
    command = ["python", "-m", "distributed.cli.dask_scheduler", "--host", f"tls://0.0.0.0:{PORT}"]
    scheduler = {
        "name": "scheduler",
        "command": [*command, "--dashboard-address", options.dashboard, *fleet.tls_arguments(KEYS)],
        "ports": [{"name": "tcp-comm", "containerPort": PORT}],
        "startupProbe": {
            "tcpSocket": {"port": "tcp-comm"},
            "periodSeconds": 2,
            "failureThreshold": 90,
        },
        "resources": {"requests": {"cpu": "500m", "memory": "2Gi"}},
    }
    service = {
        "type": "ClusterIP",
        "selector": {CLUSTER: name, COMPONENT: "scheduler"},
        "ports": [{"name": "tcp-comm", "port": PORT}],
    }
    spec = {
        "scheduler": {"spec": _pod(options, name, scheduler, {}), "service": service},
        "worker": {"replicas": 0, "spec": _worker_pod(options, name, "$(DASK_WORKER_NAME)")},
    }
    return _manifest(DASK_API, "DaskCluster", name, spec=spec)


def worker_group(options: Cluster, cluster: str, name: str) -> Manifest:
    """Describe a group of one worker, which can be removed without the operator's help.

    The operator shrinks a group through the scheduler's dashboard, or else without TLS.
    """
    worker = {"replicas": 1, "spec": _worker_pod(options, cluster, name)}
    return _manifest(DASK_API, "DaskWorkerGroup", name, spec={"cluster": cluster, "worker": worker})


def tls_secret(name: str, security: Security) -> Manifest:
    files = fleet.tls_files(security)
    return _manifest("v1", "Secret", name, type="kubernetes.io/tls", stringData=files)


def _manifest(version: str, kind: str, name: str, **content: Any) -> Manifest:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "cytoscale"}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _worker_pod(options: Cluster, cluster: str, name: str) -> Manifest:
    # From within its namespace, a Service goes by its bare name.
    command = ["python", "-m", fleet.WORKER, f"tls://{cluster}-scheduler:{PORT}", "--name", name]
    size = {"cpu": str(options.cores), "memory": str(options.worker_bytes)}
    container = {
        "name": "worker",
        "command": [*command, *fleet.worker_arguments(options, "$(POD_IP)", KEYS)],
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            *({"name": key, "value": value} for key, value in fleet.WORKER_ENVIRONMENT.items()),
        ],
        "envFrom": [{"secretRef": {"name": options.secret}}] if options.secret else [],
        "resources": {"requests": size, "limits": size},
    }
    return _pod(options, cluster, container, options.volumes or {})


def _pod(options: Cluster, cluster: str, container: Manifest, claims: dict[str, str]) -> Manifest:
    sources: dict[str, Manifest] = {
        KEYS: {"secret": {"secretName": cluster}},
        "/tmp": {"emptyDir": {}},
        **{path: {"persistentVolumeClaim": {"claimName": name}} for name, path in claims.items()},
    }
    names = {path: f"volume-{number}" for number, path in enumerate(sources)}
    shared = {
        "image": options.image,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": name, "mountPath": path} for path, name in names.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "containers": [container | shared],
        "volumes": [{"name": name, **sources[path]} for path, name in names.items()],
        "serviceAccountName": options.service_account or "default",
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            # No fsGroup: Kubernetes would change the group and mode of every file on a volume.
            **dict.fromkeys(["runAsUser", "runAsGroup"], options.user),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
