"""Does the part of Kubernetes and the Dask operator: it starts each pod of the example on a machine."""

import re
import shutil
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import boto3
import httpx

from support.pods import example
from support.pods.image import PLACE
from support.pods.machines import Network
from support.postgres import running_postgres
from support.processes import Program, wait_for

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


class Pod:
    def __init__(self, network, image, name, variables=None, aliases=(), volumes=()):
        self.machine, self._image = network.add(name, aliases, [(image.folder, PLACE), *volumes]), image
        self.address = network.addresses[name]
        self._variables = image.variables | (variables or {}) | {"AWS_EC2_METADATA_DISABLED": "true"}

    def start(self, arguments):
        """Start the container. Kubernetes puts a variable in place of each $(NAME)."""
        filled = [re.sub(r"\$\((\w+)\)", lambda name: self._variables[name[1]], each) for each in arguments]
        self.main = self.execute(*self._image.entrypoint, *filled)
        return self.main

    def execute(self, *command):
        """As `kubectl exec` does."""
        return self.machine.start(command, self._variables, self._image.user, self._image.working_folder)


class Cluster:
    def __init__(self, network, image, outside, folder):
        self.network, self._image, self._outside = network, image, outside
        self.pods, self._folder = {}, folder

    def start_pod(self, template_name, name=None, **variables):
        template = example.pod_templates()[template_name]
        selectors = {service: spec["selector"] for service, spec in example.services().items()}
        aliases = [
            each for each, selector in selectors.items() if selector.items() <= template.labels.items()
        ]
        aliases += [f"{each}.chunkwise.svc.cluster.local" for each in aliases]
        variables |= example.variables_of(template.container, example.manual_secrets())
        name = name or template_name
        pod = self.pods[name] = Pod(
            self.network, self._image, name, variables, aliases, self._claims(template)
        )
        pod.start(template.container["args"])
        return pod

    def replace_pod(self, name):
        """The new pod has nothing of the old one but its claimed volumes."""
        self.pods[name].machine.kill()
        self.network.forget(self.pods[name].machine.name)
        self.pods[name] = self.start_pod(name, f"{name}-{len(self.pods)}")
        self.wait_for_probes(name)

    def _claims(self, template):
        places = {each["name"]: each["mountPath"] for each in template.container["volumeMounts"]}
        for volume in template.spec["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                (folder := self._folder / claim["claimName"]).mkdir(exist_ok=True)
                shutil.chown(folder, group=template.spec["securityContext"]["fsGroup"])
                folder.chmod(0o2775)
                yield folder, places[volume["name"]]

    def start_worker(self, name):
        scheduler = f"tcp://{example.SCHEDULER}.chunkwise.svc.cluster.local:8786"
        pod = self.start_pod(
            "chunkwise-worker", name, DASK_WORKER_NAME=name, DASK_SCHEDULER_ADDRESS=scheduler
        )
        pod.main.wait_for_log("Registered to")
        return pod

    def wait_for_probes(self, name):
        template, pod = example.pod_templates()[name], self.pods[name]

        def passes(probe):
            assert pod.main.process.poll() is None, pod.main.stdout + pod.main.stderr
            with suppress(httpx.TransportError):
                return self.get(
                    f"http://{pod.address}:{template.port(probe['port'])}{probe['path']}"
                ).is_success

        for probe in [template.container[each]["httpGet"] for each in _PROBES if each in template.container]:
            wait_for(lambda probe=probe: passes(probe), what=lambda: pod.main.stdout + pod.main.stderr)

    def get(self, url, **options):
        with self._outside.lending_its_network():
            return httpx.get(url, timeout=60, **options)

    @contextmanager
    def s3(self):
        secret = example.manual_secrets()["storage"]
        with self._outside.lending_its_network():
            yield boto3.client(
                "s3",
                endpoint_url=f"http://127.0.0.1:{urlsplit(secret['AWS_ENDPOINT_URL']).port}",
                aws_access_key_id=secret["AWS_ACCESS_KEY_ID"],
                aws_secret_access_key=secret["AWS_SECRET_ACCESS_KEY"],
                region_name="us-east-1",
            )


@contextmanager
def running_example(image, folder):
    """PostgreSQL and S3 are on a machine of their own, at the addresses that the manual's secrets give."""
    secrets = example.manual_secrets()
    database, storage = (
        urlsplit(secrets["databases"]["mlflow"]),
        urlsplit(secrets["storage"]["AWS_ENDPOINT_URL"]),
    )
    with Network(folder) as network, ExitStack() as servers:
        outside = network.add("outside", [database.hostname, storage.hostname])
        with outside.lending_its_network():
            postgres = servers.enter_context(running_postgres(database.port, "0.0.0.0"))
            for statement in example.manual_lines("sql"):
                postgres.run(statement)
            place = ("--host", "0.0.0.0", "--port", storage.port)
            # moto would take the first part of its host's name for a bucket.
            s3 = servers.enter_context(Program("moto_server", *place, S3_IGNORE_SUBDOMAIN_BUCKETNAME="true"))
        s3.wait_for_log("Running on")
        cluster = Cluster(network, image, outside, folder)
        with cluster.s3() as client:
            client.create_bucket(Bucket="bucket")
        # Kubernetes would restart a pod whose server is not there yet. Here they start in order.
        for name in ("prefect-server", "mlflow", example.SCHEDULER, "prefect-worker"):
            cluster.start_pod(name)
            cluster.wait_for_probes(name)
        yield cluster
