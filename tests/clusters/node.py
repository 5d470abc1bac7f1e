"""A stand-in for a Kubernetes node: it runs a Pod's own command as a local process.

No image is involved. Addresses become loopback ones, and a Pod gets its Secrets and ConfigMaps
as the API server has them. A volume claim must be mounted at the path that it has here.
"""

import base64
import json
import os
import random
import re
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.clusters.servers import output, running, until

POD_IP = "status.podIP"


class Node(ExitStack):
    def __init__(self, namespace, folder):
        super().__init__()
        self.namespace, self.folder, self.processes = namespace, folder, {}
        self.services = []
        self.scheduler_ip = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}.1"

    def kubectl(self, *arguments, **options):
        return output("kubectl", "--namespace", self.namespace, *arguments, **options)

    def get(self, kinds, *arguments):
        return json.loads(self.kubectl("get", kinds, "-o", "json", *arguments))["items"]

    def pods(self, component):
        return self.get("pods", "-l", f"dask.org/component={component}")

    def is_empty(self):
        kinds = "daskjobs,daskclusters,daskworkergroups,deployments,pods,services,networkpolicies"
        return not self.get(kinds) and not self.get("secrets", "--field-selector=type!=Opaque")

    def set_status(self, pod, **status):
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        self.kubectl("patch", "pod", pod["metadata"]["name"], *patch)

    def log(self, pod):
        return self.folder / f"{pod['metadata']['name']}.log"

    def run(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        cluster = pod["metadata"]["labels"]["dask.org/cluster-name"]
        places = {"0.0.0.0": self.scheduler_ip} | self._mount(pod, container)
        # The operator makes the Service after the Deployment.
        self.services = self.services or until(lambda: self.get("svc"))
        places |= {service["metadata"]["name"]: self.scheduler_ip for service in self.services}
        assert f"{cluster}-scheduler" in places

        def local(text):
            return re.sub("|".join(map(re.escape, places)), lambda old: places[old[0]], text)

        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(self.folder),
            # These choose the kind of processor that BLAS computes for, and so its last bits.
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
        }
        for source in container.get("envFrom", []):
            variables |= self._contents("secret", source["secretRef"]["name"])
        for each in container.get("env", []):
            is_address = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") == POD_IP
            variables[each["name"]] = "127.0.0.1" if is_address else local(each["value"])
        command = [
            re.sub(
                r"\$\$|\$\((\w+)\)", lambda use: variables[use[1]] if use[1] else "$", local(word)
            )
            for word in container["command"]
        ]
        process = running(command, self.log(pod), env=variables, cwd=self.folder)
        self.processes[name] = self.enter_context(process)
        return self.processes[name]

    def serve(self):
        """From now on, run every Pod that appears, and stop those that are deleted."""
        done = threading.Event()

        def watch():
            while not done.wait(0.3):
                pods = {pod["metadata"]["name"]: pod for pod in self.get("pods")}
                for name in self.processes.keys() - pods.keys():
                    self.processes.pop(name).kill()
                for name in pods.keys() - self.processes.keys():
                    self._start(pods[name])

        thread = threading.Thread(target=watch)
        thread.start()
        stop = ExitStack()
        stop.callback(thread.join)
        stop.callback(done.set)
        return stop

    def _start(self, pod):
        ready = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        try:
            self.run(pod)
            self.set_status(pod, podIP=self.scheduler_ip, conditions=ready)
        except AssertionError as error:
            if "NotFound" not in str(error):  # a Pod may be deleted as soon as it is made
                raise

    def _mount(self, pod, container):
        volumes, places = {volume["name"]: volume for volume in pod["spec"]["volumes"]}, {}
        for mount in container["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "secret" in volume:
                files = self._contents("secret", volume["secret"]["secretName"])
            if "configMap" in volume:
                files = self._contents("configmap", volume["configMap"]["name"])
            folder = self.folder / pod["metadata"]["name"] / mount["name"]
            for name, text in files.items():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)
                places[mount["mountPath"]] = str(folder)
        return places

    def _contents(self, kind, name):
        data = json.loads(self.kubectl("get", kind, name, "-o", "json"))["data"]
        return {k: base64.b64decode(v).decode() if kind == "secret" else v for k, v in data.items()}
