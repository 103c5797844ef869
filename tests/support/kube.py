"""A real Kubernetes API server on loopback, and the rendered manifests. There is no node, so no pod can run."""

import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache

import yaml

from support.paths import ROOT
from support.worlds import eventually
from unpoison.devstack import processes
from unpoison.devstack.ports import HOST, free_port
from unpoison.devstack.programs import _from_conda_forge

FOLDERS = {"top": "deploy/k8s", "trial": "deploy/k8s/overlays/trial", "production": "deploy/k8s/overlays/production"}
PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "kube-apiserver": ("kubernetes-server", "1.34.3"),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "kustomize": ("kustomize", "5.8.1"),
}


def program(name):
    return _from_conda_forge(*PACKAGES[name]) / "bin" / name


@cache
def _built(name):
    done = subprocess.run([program("kustomize"), "build", ROOT / FOLDERS[name]], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def render(name):
    return list(yaml.safe_load_all(_built(name)))


def of_kind(documents, kind):
    return {document["metadata"]["name"]: document for document in documents if document["kind"] == kind}


def pods(documents):
    """The pod template of each workload, by the workload's name."""
    specs = {document["metadata"]["name"]: document["spec"] for document in documents if is_workload(document)}
    return {name: spec.get("jobTemplate", {"spec": spec})["spec"]["template"] for name, spec in specs.items()}


def is_workload(document):
    return document["kind"] in ("Deployment", "StatefulSet", "Job", "CronJob")


def environment(container, documents, stored):
    """What the kubelet would give a container. `stored` has each secret's keys and values."""
    env = {}
    for source in container.get("envFrom", ()):
        if "secretRef" in source:
            env |= stored[source["secretRef"]["name"]]
        else:
            env |= of_kind(documents, "ConfigMap")[source["configMapRef"]["name"]]["data"]
    for variable in container.get("env", ()):
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        env[variable["name"]] = stored[reference["name"]][reference["key"]] if reference else variable["value"]
    return env


class Cluster:
    def __init__(self, folder):
        # With a home and a config of its own, kubectl cannot reach a cluster that the shell names.
        path = f"{program('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}

    def run(self, *command, input="", cwd=None):
        return subprocess.run(command, env=self.env, cwd=cwd, input=input, capture_output=True, text=True, timeout=60)

    def apply(self, documents, *flags):
        return self.run("kubectl", "apply", "--warnings-as-errors", *flags, "-f-", input=yaml.safe_dump_all(documents))


@contextmanager
def api_server(folder):
    cluster, token, ports = Cluster(folder), secrets.token_hex(16), []
    for _ in range(3):
        ports.append(free_port(reserved=ports))
    client, peer, server = f"http://{HOST}:{ports[0]}", f"http://{HOST}:{ports[1]}", f"https://{HOST}:{ports[2]}"
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    config = {
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "certs/apiserver.crt"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    key = cluster.run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", folder / "accounts.key")
    assert key.returncode == 0, key.stderr
    options = {
        "etcd": f"""--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}""",
        "kube-apiserver": f"""--etcd-servers={client} --bind-address={HOST} --advertise-address={HOST}
            --secure-port={ports[2]} --cert-dir=certs --token-auth-file=tokens --authorization-mode=RBAC
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --service-account-issuer={server} --service-cluster-ip-range=10.96.0.0/24
            --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount""",
    }
    with ExitStack() as running:
        started = {}
        for name, flags in options.items():
            launch = processes.Launch([str(program(name)), *flags.split()], cluster.env, folder)
            started[name] = processes.spawn(launch, folder / f"{name}.log")
            running.callback(processes.end, [started[name]], 0)

        def ready():
            for name, process in started.items():
                assert process.alive(), processes.log_tail(folder / f"{name}.log")
            listening = started["kube-apiserver"].listens_on(ports[2])
            return listening and cluster.run("kubectl", "get", "--raw", "/readyz").returncode == 0

        eventually(ready, 120, "the API server")
        yield cluster
