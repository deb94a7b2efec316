"""What the example's manifests, its container file and its page of the manual say."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "deploy/kubernetes"
SCHEDULER = "chunkwise-scheduler"  # The operator names the service after the DaskCluster.


class PodTemplate(NamedTuple):
    labels: dict
    spec: dict

    @property
    def container(self):
        [container] = self.spec["containers"]
        return container

    def port(self, name):
        return next(each["containerPort"] for each in self.container["ports"] if each["name"] == name)


def kustomization():
    return yaml.safe_load((FOLDER / "kustomization.yaml").read_text())


def resources(kind=None):
    texts = [(FOLDER / name).read_text() for name in kustomization()["resources"]]
    return [each for text in texts for each in yaml.safe_load_all(text) if kind in (None, each["kind"])]


def pod_templates():
    """By name. The Dask pods have the labels that the operator gives them."""
    found = {}
    for each in resources("Deployment"):
        template = each["spec"]["template"]
        found[each["metadata"]["name"]] = PodTemplate(template["metadata"]["labels"], template["spec"])
    [dask] = resources("DaskCluster")
    name = dask["metadata"]["name"]
    for part in ("scheduler", "worker"):
        labels = {"dask.org/cluster-name": name, "dask.org/component": part}
        found[f"{name}-{part}"] = PodTemplate(labels, dask["spec"][part]["spec"])
    return found


def services():
    [dask] = resources("DaskCluster")
    own = {each["metadata"]["name"]: each["spec"] for each in resources("Service")}
    return own | {SCHEDULER: dask["spec"]["scheduler"]["service"]}


def variables_of(container, secrets):
    """Return the environment that Kubernetes gives the container, given the entries of each secret."""
    found = {}
    for each in container.get("envFrom", []):
        found |= secrets[each["secretRef"]["name"]]
    for each in container.get("env", []):
        secret = each.get("valueFrom", {}).get("secretKeyRef")
        found[each["name"]] = secrets[secret["name"]][secret["key"]] if secret else each["value"]
    return found


def instructions():
    """Return the container file as pairs, such as ("USER", "65534:65534")."""
    lines = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def manual_lines(language):
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text())
    return "".join(blocks).replace("\\\n", "").splitlines()


def manual_secrets():
    commands = [shlex.split(line) for line in manual_lines("sh") if line.startswith("kubectl create secret")]
    return {words[4]: dict(each.split("=", 1) for each in words[6::2]) for words in commands}


def manual_commands():
    """Return what the manual runs in the Prefect worker's pod, by its first two words."""
    start = "kubectl exec deploy/prefect-worker -- "
    lines = [line.removeprefix(start) for line in manual_lines("sh") if line.startswith(start)]
    return {" ".join(words[:2]): words for words in map(shlex.split, lines)}
