"""Record what a release stores and answers, as a new folder of fixtures.

Run it with the Python of an environment that has the release installed:

    PYTHONPATH=tests RELEASE/.venv/bin/python tests/release/pin.py tests/release/NAME

It uses only the public surface, so it suits any release. If the folder exists, this only adds the digests
of the weights on this kind of machine.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from support import release
from support.processes import chunkwise, start_training

HELPS = (
    *("check", "train", "predict", "score", "evaluate", "split", "up", "schedule", "unschedule"),
    *(f"models {action}" for action in ("list", "show", "promote", "rollback", "export")),
    *("cache show", "cache prune"),
)


def printed(*arguments):
    return [json.loads(line) for line in chunkwise(*arguments, "--json").finish().stdout.splitlines()]


def train(source, name, settings):
    with start_training(source, "--name", name, *release.flags_of(settings)) as command:
        command.process.wait()
        assert command.stdout, command.stderr
        return json.loads(command.stdout)


def new_home(name):
    os.environ["CHUNKWISE_HOME"] = str(Path(name).absolute())
    return Path(name).absolute()


def pin_runs(target):
    new_home("runs")
    results, answers = {}, {}
    for name, (source, new_rows, settings) in release.RUNS.items():
        results[name] = train(source, name, settings)
        if name in release.EXPORTED:
            printed("models", "export", f"{name}/1", target / name)
            lines = printed("predict", target / name, new_rows)[:12]
            answers[name] = [[line["label"], line["probability"], line.get("unsure")] for line in lines]
    return {"runs": results, "answers": answers}


def pin_checkpoint(target):
    home = new_home("killed")
    with start_training("texts.csv", *release.flags_of(release.CHECKPOINTED)) as command:
        command.wait_for_log("Epoch 1")
    [attempt] = home.glob("work/checkpoints/*/*")
    shutil.copytree(attempt, "checkpoint/attempt", ignore=shutil.ignore_patterns(".*"))
    shutil.make_archive(target / "checkpoint", "xztar", "checkpoint")
    return {"resumed": train("texts.csv", "texts", release.CHECKPOINTED)}


def pin_registry(target):
    home = new_home("home")
    nights = [train("texts.csv", "tickets", settings) for settings in release.NIGHTS]
    shutil.copytree(home / "mlflow/artifacts", "registry/artifacts")
    with closing(sqlite3.connect(home / "mlflow/mlflow.db")) as database:
        dump = "\n".join(database.iterdump())
    Path("registry/mlflow.sql").write_text(dump)
    shutil.make_archive(target / "registry", "xztar", "registry")
    commands = {command: printed(*command.split()) for command in release.COMMANDS}
    [score] = printed("score", "tickets", "new.csv", "scored.csv")
    next_night = train(release.NEXT_NIGHT[0], "tickets", release.NEXT_NIGHT[1])
    return {"nights": nights, "commands": commands, "score": score, "next_night": next_night}


def pin_surface():
    from chunkwise.flows.score import score
    from chunkwise.flows.train import train

    def parameters(flow):
        schema = flow.parameters.model_dump_for_openapi()["properties"]
        wording = ("title", "description", "position")
        return {name: {key: each[key] for key in each if key not in wording} for name, each in schema.items()}

    flags = {each: release.flags_in(chunkwise(*each.split(), "--help").finish().stdout) for each in HELPS}
    return {"flags": flags, "parameters": {flow.name: parameters(flow) for flow in (train, score)}}


def add_weights(target):
    new_home("weights")
    runs = release.RUNS | {"checkpointed": ("texts.csv", None, release.CHECKPOINTED)}
    digests = {name: train(source, name, each)["weights_sha256"] for name, (source, _, each) in runs.items()}
    path = target / "weights.json"
    machines = json.loads(path.read_text()) if path.exists() else []
    machines.append({"machine": release.machine(), "weights_sha256": digests})
    path.write_text(json.dumps(machines, indent=1) + "\n")


def main(target):
    target.mkdir(parents=True, exist_ok=True)
    os.environ["CHUNKWISE_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        release.write_sources()
        add_weights(target)
        if (target / "pinned.json").exists():
            return
        pinned = {"machine": release.machine(), **pin_surface()}
        pinned |= pin_runs(target) | pin_checkpoint(target) | pin_registry(target)
        lines = [f"{json.dumps(part)}: {json.dumps(value)}" for part, value in pinned.items()]
        (target / "pinned.json").write_text("{\n" + ",\n".join(lines).replace(folder, "") + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
