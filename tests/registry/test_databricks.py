"""No Databricks is at hand. Its client runs on a real SQLite registry, under MLflow's own rules for it."""

import base64
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.homes import RELEASE
from support.images import stripes, write_images
from support.runs import train

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.gate.rivals import remembered_beside
from chunkwise.pipeline.registry import champions, connection
from chunkwise.pipeline.registry.export.mlflow_flavour import add_mlflow_flavour
from chunkwise.pipeline.registry.pruning import prune_versions
from chunkwise.pipeline.registry.versions import Registry

NAME = "main.support.tickets"


@pytest.fixture
def catalog(registry, monkeypatch):
    """Return a plain client, which shows what was really stored."""
    from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
    from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
    from mlflow.store.entities import PagedList
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
    from mlflow.utils._unity_catalog_oss_utils import parse_model_name
    from mlflow.utils._unity_catalog_utils import split_uc_model_name

    create, search = SqlAlchemyStore.create_model_version, SqlAlchemyStore.search_model_versions

    def checked_create(store, name, source, *arguments, **options):
        split_uc_model_name(name)
        UcModelRegistryStore._validate_model_signature(None, connection.local_folder(source))
        return create(store, name, source, *arguments, **options)

    def bare_search(store, filter_string, *arguments, **options):
        assert filter_string.startswith(f"name = '{parse_model_name(filter_string)}'")
        found = search(store, filter_string, *arguments, **options)
        bare = [ModelVersionSearch(each.name, each.version, 0, run_id=each.run_id) for each in found]
        return PagedList(bare, found.token)

    plain = registry.client
    monkeypatch.setattr(SqlAlchemyStore, "create_model_version", checked_create)
    monkeypatch.setattr(SqlAlchemyStore, "search_model_versions", bare_search)
    monkeypatch.setattr(connection, "is_unity_catalog", lambda: True)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", connection.tracking_uri())  # It is never the embedded one.
    return plain


def test_versions_are_gated_promoted_and_pruned_with_no_tag_in_the_catalog(catalog, monkeypatch):
    import mlflow.models

    monkeypatch.setenv("CHUNKWISE_DATABRICKS_FOLDER", "/Users/ann@example.org/")
    source, registry = write_csv(Path("tickets.csv"), tickets(200)), Registry()
    with pytest.raises(InputError, match=r"three parts.*--name"):
        train(source)
    outcomes = [
        train(source, name=NAME, seed=seed, epochs=1, tolerance=1)["outcome"] for seed in (0, 1, 2, 2)
    ]
    assert outcomes == ["promoted"] * 3 + ["unchanged"]
    assert (registry.names(), load_model(NAME).version) == ([NAME], 3)
    assert champions.previous_champion(registry, NAME).number == 2
    first = registry.fetch(registry.version(NAME, 1), "model")
    assert mlflow.models.Model.load(first).signature.inputs.input_names() == ["text"]
    assert prune_versions(registry, NAME, 1, remembered_beside).removed == [1]
    assert not first.exists()

    assert catalog.get_registered_model(NAME).tags == catalog.get_model_version(NAME, "3").tags == {}
    titles = {each.name for each in catalog.search_experiments()}
    assert titles == {"Default", f"/Users/ann@example.org/chunkwise-{NAME}"}


@pytest.mark.parametrize("uri", ["databricks", "databricks://work"])
def test_the_registry_is_the_one_that_mlflows_tools_use(uri, monkeypatch):
    from mlflow.tracking._model_registry.utils import _get_default_registry_uri_for_tracking_uri

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert connection.registry_uri() == _get_default_registry_uri_for_tracking_uri(uri)
    assert connection.is_unity_catalog()
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    with pytest.raises(InputError, match=r"no aliases.*databricks-uc"):
        connection.connect()


@pytest.mark.parametrize("name", ["text", "table", "clicks", pytest.param("convnet", marks=pytest.mark.soak)])
def test_a_full_signature_takes_the_models_rows_and_fits_its_answers(name):
    import mlflow.pyfunc
    from mlflow.models.utils import _enforce_schema

    folder = Path(shutil.copytree(RELEASE / name, name))
    add_mlflow_flavour(folder, model := load_model(folder), declares_inputs=True)
    if model.columns.image:
        given = sorted(Path(write_images("images", stripes(3))).rglob("*.png"))
        rows = pd.DataFrame({"image": [base64.b64encode(each.read_bytes()).decode() for each in given]})
    else:
        cells = ["my parcel is lost", "", None] if name == "text" else [1, 2.5, None]
        given = rows = pd.DataFrame(dict.fromkeys(model.kind.column_names, cells) | {"id": range(3)})
    served = mlflow.pyfunc.load_model(str(folder))
    answers = served.predict(rows)
    assert answers["probability"].tolist() == model.predict_proba(given).max(axis=1).tolist()
    assert list(_enforce_schema(answers, served.metadata.get_output_schema())) == list(answers)
