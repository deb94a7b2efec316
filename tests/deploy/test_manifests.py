"""The Kubernetes example fits the real schemas, and says only what its programs understand."""

import functools
import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from support.pods import example
from support.pods.image import build_context

from chunkwise.cli.main import _parser
from chunkwise.flows import POOL

VERSIONS = ("1.30", "1.37")
# `make` unpacks dask-kubernetes here. In the environment, it would slow each start of the `dask` command.
OPERATOR = example.ROOT / "build/dask-operator/dask_kubernetes"
PODS = example.pod_templates()


def validate(resource, version=VERSIONS[-1]):
    if resource["kind"] == "DaskCluster":
        jsonschema.Draft4Validator(dask_cluster_schema(resource["apiVersion"])).validate(resource)
    else:
        pytest.importorskip("kubernetes_validate").validate(resource, version, strict=True)


@functools.cache
def dask_cluster_schema(api_version):
    if not OPERATOR.is_dir():
        pytest.skip("the Dask operator's schemas are missing; `make test` installs them")
    [path] = OPERATOR.glob("operator/deployment/helm/*/crds/daskcluster.yaml")
    spec = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    [version] = (each for each in spec["versions"] if f"{spec['group']}/{each['name']}" == api_version)
    schema = version["schema"]["openAPIV3Schema"]
    schema["properties"] |= {"apiVersion": {}, "kind": {}, "metadata": {}}  # Kubernetes adds these itself.
    return as_kubernetes_reads_it(schema)


def as_kubernetes_reads_it(schema):
    """It refuses a field that is not listed, where JSON Schema allows one."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for each in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        as_kubernetes_reads_it(each)
    return schema


def name_of(resource):
    return f"{resource['kind']}/{resource['metadata']['name']}"


@pytest.mark.parametrize("resource", example.resources(), ids=name_of)
def test_each_resource_fits_its_schema(resource):
    for version in VERSIONS:
        validate(resource, version)


def test_what_the_operator_makes_of_the_dask_cluster_fits_too():
    for kind, spec in (
        ("Pod", PODS[example.SCHEDULER].spec),
        ("Pod", PODS["chunkwise-worker"].spec),
        ("Service", example.services()[example.SCHEDULER]),
    ):
        validate({"apiVersion": "v1", "kind": kind, "metadata": {"name": "made"}, "spec": spec})


@pytest.mark.parametrize("kind", ["Deployment", "DaskCluster"])
@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('"replicas"', '"replica"', "'replica' was unexpected"),
        ('"readOnlyRootFilesystem"', '"readOnlyRootFileSystem"', "'readOnlyRootFileSystem' was unexpected"),
        ('"runAsNonRoot": true', '"runAsNonRoot": "yes"', "'yes' is not of type"),
    ],
)
def test_a_mistake_is_rejected(kind, right, wrong, said):
    mistaken = json.loads(json.dumps(example.resources(kind)[0]).replace(right, wrong))
    with pytest.raises(jsonschema.ValidationError) as caught:
        validate(mistaken)
    assert said in caught.value.message


def test_the_kustomization_takes_every_file_and_replaces_every_image():
    said = example.kustomization()
    assert {*said["resources"], "kustomization.yaml"} == {path.name for path in example.FOLDER.iterdir()}
    [image] = said["images"]
    assert {pod.container["image"] for pod in PODS.values()} == {image["name"]}
    assert f"docker push {image['newName']}:{image['newTag']}" in example.manual_lines("sh")


def test_every_address_leads_to_a_port_of_a_pod():
    served = set()
    for name, service in example.services().items():
        [pod] = (each for each in PODS.values() if service["selector"].items() <= each.labels.items())
        assert all(pod.port(each["targetPort"]) == each["port"] for each in service["ports"])
        served |= {(name, str(each["port"])) for each in service["ports"]}
    text = "\n".join([json.dumps(example.resources()), *example.manual_lines("sh")])
    assert set(re.findall(r"(?://|service/)([a-z-]+)[: ](\d+)", text)) == served


def click_options(command, arguments):
    return command.make_context(command.name, list(arguments)).params


def prefect_options(arguments):
    from prefect.cli._app import _app

    return _app.parse_args(arguments, exit_on_error=False, print_error=False)[1].arguments


def test_the_programs_take_the_pods_arguments():
    from dask.utils import parse_bytes
    from distributed.cli import dask_scheduler, dask_worker
    from mlflow.cli import server

    def after(name, *program):
        arguments = PODS[name].container["args"]
        assert tuple(arguments[: len(program)]) == program
        return arguments[len(program) :]

    scheduler = click_options(dask_scheduler.main, after(example.SCHEDULER, "dask", "scheduler"))
    assert scheduler["dashboard_address"].endswith(f":{PODS[example.SCHEDULER].port('http-dashboard')}")
    worker = click_options(dask_worker.main, after("chunkwise-worker", "dask", "worker"))
    limit = PODS["chunkwise-worker"].container["resources"]["limits"]["memory"]
    assert (worker["nthreads"], parse_bytes(worker["memory_limit"])) == (1, parse_bytes(limit))
    assert click_options(server, after("mlflow", "mlflow", "server"))["port"] == PODS["mlflow"].port("http")
    assert prefect_options(after("prefect-server", "prefect"))["port"] == PODS["prefect-server"].port("http")
    assert prefect_options(after("prefect-worker", "prefect"))["work_pool_name"] == POOL


def test_the_programs_take_the_manuals_commands():
    commands = example.manual_commands()
    assert (
        prefect_options(commands.pop("prefect deployment")[1:])["name"] == "chunkwise-train/retrain-routing"
    )
    options = {name: _parser().parse_args(words[1:]) for name, words in commands.items()}
    assert (options["chunkwise schedule"].name, options["chunkwise schedule"].pool) == ("routing", POOL)


def test_the_programs_read_the_pods_variables():
    from mlflow import environment_variables
    from mlflow.cli import server
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    from chunkwise.pipeline.cluster.connection import _REUSE_MEMORY
    from chunkwise.pipeline.core.environment import _NO_TELEMETRY

    secrets = example.manual_secrets() | {"storage": {}}
    given = {name: example.variables_of(pod.container, secrets) for name, pod in PODS.items()}
    assert given.pop("chunkwise-worker") == _REUSE_MEMORY
    known = {*_get_valid_setting_names(Settings), *vars(environment_variables)}
    known |= {each.envvar for each in server.params}
    assert {name for each in given.values() for name in each} <= known
    of_the_image = " ".join(rest for verb, rest in example.instructions() if verb == "ENV").split()
    others = {
        each for each in of_the_image if not re.match("PATH|HOME|NUMBA_CACHE_DIR|PYTHONUNBUFFERED", each)
    }
    assert others <= {f"{name}={value}" for name, value in _NO_TELEMETRY.items()}


def test_the_image_gets_all_that_the_package_is_made_of_and_no_data():
    project, context = tomllib.loads((example.ROOT / "pyproject.toml").read_text()), build_context()
    folders = {*project["tool"]["setuptools"]["package-dir"].values(), "deploy"}
    files = {"pyproject.toml", "constraints.txt", "prefect.yaml", project["project"]["readme"]}
    assert {path.parts[0] for path in context} == folders | files
    said = dict(example.instructions())
    assert Path(json.loads(said["ENTRYPOINT"])[1]).relative_to("/srv/source") in context
    assert set(said["ARG"].removeprefix("EXTRAS=").split(",")) <= set(
        project["project"]["optional-dependencies"]
    )
    assert int(said["USER"].partition(":")[0]) > 0  # runAsNonRoot can check only a number.
