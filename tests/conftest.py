import gc
import json
import logging
import os
import shutil
import tempfile
from pathlib import Path

# Before any import of Prefect or MLflow: no test may meet the developer's own servers or folders.
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_", "AWS_", "DASK_"))]:
    del os.environ[_name]
for _name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[_name]
_SESSION_FOLDER = tempfile.TemporaryDirectory(prefix="chunkwise-tests-")
# The encoders are fetched once into the usual cache. Only the tests that ask for them get to see it.
_OWN_HUB_CACHE = os.environ.setdefault(  # The processes of xdist inherit the changed HF_HUB_CACHE.
    "CHUNKWISE_TEST_HUB_CACHE",
    os.environ.get("HF_HUB_CACHE") or f"{os.environ.get('HF_HOME', '~/.cache/huggingface')}/hub",
)
os.environ |= {
    "HF_HUB_CACHE": f"{_SESSION_FOLDER.name}/hub",
    "CHUNKWISE_OFFLINE": "1",
    "CHUNKWISE_HOME": f"{_SESSION_FOLDER.name}/home",
    "PREFECT_HOME": f"{_SESSION_FOLDER.name}/prefect",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYTHONPATH": str(Path(__file__).parent / "support/site"),
    # A kernel that reads or writes out of bounds then raises. Numba's cache ignores this switch, so the
    # checked kernels get a folder of their own.
    "NUMBA_BOUNDSCHECK": "1",
    "NUMBA_CACHE_DIR": str(Path(__file__).parents[1] / "build/checked-kernels"),
    # Idle threads would spin on the core that the other test needs.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "OMP_WAIT_POLICY": "passive",
}
gc.set_threshold(100_000)  # as in support/site/sitecustomize.py

import fsspec  # noqa: E402
import pytest  # noqa: E402
from filelock import FileLock  # noqa: E402
from support.clusters import DaskProcesses  # noqa: E402
from support.data import tickets, write_csv  # noqa: E402
from support.encoders import with_config  # noqa: E402
from support.prefect_record import AUTH_STRING, PrefectRecord  # noqa: E402
from support.processes import FAST, Program, free_port  # noqa: E402
from support.runs import release_stores  # noqa: E402
from support.web import WebServer  # noqa: E402

from chunkwise.cli.main import main  # noqa: E402
from chunkwise.flows.stack.prefect_database import settle  # noqa: E402
from chunkwise.flows.stack.prefect_server import start_prefect_server  # noqa: E402
from chunkwise.pipeline.features.encoders import catalog  # noqa: E402
from chunkwise.pipeline.features.encoders.preparing import prepare  # noqa: E402
from chunkwise.pipeline.registry import connection  # noqa: E402
from chunkwise.pipeline.store.outputs import Store  # noqa: E402

pytest.register_assert_rewrite("support.soak.case")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests that share a server, so each server starts once."""
    for item in items:
        if {"shared_prefect_api", "shared_dask"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("shared servers"))
    # The long tests go first, so that both processes end at about the same time.
    items.sort(key=lambda item: item.path.parent.name != "servers")


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """One for all the processes of this test run."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CHUNKWISE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_LOGGING__DISTRIBUTED", "")  # so that it is undone if the command line sets it
    monkeypatch.delenv("DASK_LOGGING__DISTRIBUTED")
    yield tmp_path / "home"
    release_stores()


@pytest.fixture(scope="session")
def empty_registry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHUNKWISE_HOME", f"{_SESSION_FOLDER.name}/empty")
        connection.connect()
        return connection.database_path()


@pytest.fixture
def registry(home, empty_registry):
    """A real, empty MLflow registry. Copying one is quicker than making one."""
    from chunkwise.pipeline.registry.versions import Registry

    (home / "mlflow").mkdir(parents=True)
    shutil.copy(empty_registry, home / "mlflow")
    return Registry()


@pytest.fixture(scope="session")
def hub_folder():
    """Return the folder of a model on Hugging Face. This is the only download that the tests make."""
    from huggingface_hub import snapshot_download

    def fetch(known, *weights):
        patterns, cache = ["*.json", *weights], Path(_OWN_HUB_CACHE).expanduser()
        return Path(
            snapshot_download(known.name, revision=known.commit, allow_patterns=patterns, cache_dir=cache)
        )

    return fetch


@pytest.fixture
def hub_cache(hub_folder, monkeypatch):
    """The small English encoder has been downloaded before."""
    from huggingface_hub import constants

    folder = hub_folder(catalog.ENGLISH, "onnx/model.onnx")
    hub_folder(catalog.TRAINABLE_ENGLISH, "model.safetensors")
    monkeypatch.setenv("HF_HUB_CACHE", str(folder.parents[2]))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder.parents[2]))


@pytest.fixture
def encoder(hub_cache, home, common_folder):
    """The small English encoder, ready in the work folder. Copying it is quicker than preparing it."""
    with FileLock(common_folder / "encoder.lock"):
        prepare(catalog.ENGLISH.name, Store(str(common_folder / "work")))
    shutil.copytree(common_folder / "work", home / "work", copy_function=os.link, dirs_exist_ok=True)
    return prepare(catalog.ENGLISH.name, Store())


@pytest.fixture(scope="session")
def shallow_encoder(hub_folder, tmp_path_factory):
    """A folder with the first layer of the real encoder, which is quick to fine-tune. It has no ONNX file."""
    folder = tmp_path_factory.mktemp("shallow")
    shutil.copytree(hub_folder(catalog.TRAINABLE_ENGLISH, "model.safetensors"), folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "onnx", ignore_errors=True)
    return with_config(folder, num_hidden_layers=1)


@pytest.fixture(scope="session")
def shallow_image_encoder(hub_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shallow-images")
    shutil.copytree(hub_folder(catalog.IMAGES, "model.safetensors"), folder, dirs_exist_ok=True)
    return with_config(folder, num_hidden_layers=2, out_features=None, out_indices=None)


@pytest.fixture
def source(tmp_path):
    return write_csv(tmp_path / "tickets.csv", tickets(600))


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        assert not (status and captured.out)
        return captured.err if status else captured.out

    return run


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.fixture
def s3(monkeypatch):
    """An S3 server on loopback, with an empty `bucket`."""
    port = free_port()
    with Program("moto_server", "--host", "127.0.0.1", "--port", port) as server:
        server.wait_for_log("Running on")
        access = {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
        }
        for name, value in access.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()  # they remember an earlier server
        filesystem = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem


@pytest.fixture(scope="session")
def empty_prefect_folder(common_folder):
    folder = common_folder / "empty/prefect"
    with FileLock(common_folder / "empty.lock"), pytest.MonkeyPatch.context() as patch:
        if not folder.exists():
            patch.setenv("CHUNKWISE_HOME", str(folder.parent))
            server = start_prefect_server()
            server.wait_until_ready()
            server.stop()
            settle()
    return folder


@pytest.fixture
def prefect_database(home, empty_prefect_folder):
    """For a test whose command starts its own server. Copying a database is quicker than making one."""
    return shutil.copytree(empty_prefect_folder, home / "prefect") / "prefect.db"


@pytest.fixture(scope="session")
def shared_prefect_api(empty_prefect_folder):
    shutil.copytree(empty_prefect_folder, f"{_SESSION_FOLDER.name}/server/prefect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHUNKWISE_HOME", f"{_SESSION_FOLDER.name}/server")
        patch.setenv("PREFECT_SERVER_API_AUTH_STRING", AUTH_STRING)
        server = start_prefect_server(ui_port=0)
    yield server.wait_until_ready()["api"]
    server.stop()


@pytest.fixture
def prefect(shared_prefect_api, monkeypatch):
    """A real Prefect server, shared by the tests that do not need one of their own."""
    from prefect.settings import temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", shared_prefect_api)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", AUTH_STRING)
    with temporary_settings({"api.url": shared_prefect_api, "api.auth_string": AUTH_STRING}):
        yield PrefectRecord(shared_prefect_api)


@pytest.fixture(scope="session")
def shared_dask():
    # Dask's monitors would take a seventh of a core for as long as the cluster stands idle.
    monitors = (
        "ADMIN__TICK__INTERVAL",
        "ADMIN__SYSTEM_MONITOR__INTERVAL",
        "WORKER__MEMORY__MONITOR_INTERVAL",
    )
    quiet = {f"DASK_DISTRIBUTED__{name}": "10s" for name in monitors}
    quiet |= {
        "DASK_DISTRIBUTED__ADMIN__TICK__LIMIT": "1h",
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": False,
    }
    with DaskProcesses(**quiet) as dask:
        modules = ["chunkwise.pipeline.steps", "chunkwise.pipeline.models.neural.learner"]
        dask.add_warm_workers(2, modules, OMP_NUM_THREADS=1)
        yield dask


@pytest.fixture
def scheduler(shared_dask):
    """The address of a real cluster with two workers, shared by the tests that do not need their own."""
    shared_dask.wait_until(lambda workers: len(workers) == 2)  # A nanny replaces the last test's victim.
    return shared_dask.address


@pytest.fixture
def train_command(prefect, scheduler, registry, capsys):
    """`chunkwise train --json` in this process, on the shared servers. That spares it seconds of imports."""

    def run(source, *flags, status=0):
        arguments = ["train", source, *FAST, "--json", "--scheduler", scheduler, *flags]
        found, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    folder = pytestconfig.rootpath / Path(os.environ.get("CHUNKWISE_TEST_DATA", "../shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set CHUNKWISE_TEST_DATA")
    return folder.resolve()


@pytest.fixture
def logged(caplog, monkeypatch):
    """The product's log, which the command line and the flow keep from the root logger."""
    logger = logging.getLogger("chunkwise")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "chunkwise")
    return caplog
