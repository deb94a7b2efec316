"""A version names an environment that MLflow can build, with no package of chunkwise's name from an index."""

import zipfile
from pathlib import Path

from support.data import tickets, write_csv
from support.runs import train


def test_the_environment_has_mlflow_and_the_folders_own_wheel(registry, run):
    from mlflow.models import Model
    from mlflow.utils.environment import _PythonEnv
    from mlflow.utils.requirements_utils import _parse_requirements
    from mlflow.utils.virtualenv import _get_python_env

    train(write_csv(Path("tickets.csv"), tickets(100)), epochs=1)
    registered = registry.fetch(registry.find("tickets/1"), "model")
    run("models", "export", "tickets/1", "exported")
    for folder in (registered, Path("exported")):
        environment, [wheel] = _get_python_env(folder), folder.glob("*.whl")
        conda = folder / Model.load(folder).flavors["python_function"]["env"]["conda"]
        assert _PythonEnv.from_conda_yaml(conda).dependencies == environment.dependencies
        needs = [each.req_str for each in _parse_requirements(environment.dependencies, False, folder)]
        assert {"mlflow-skinny", "pandas", "numpy"} <= {each.partition("==")[0] for each in needs}
        [ours] = (each for each in needs if "chunkwise" in each)
        assert ours in (f"./{wheel.name}", f"chunkwise=={wheel.name.split('-')[1]}") and "+" in ours
        assert "chunkwise/pipeline/registry/pyfunc.py" in zipfile.ZipFile(wheel).namelist()
        assert wheel.stat().st_size < 2_000_000
