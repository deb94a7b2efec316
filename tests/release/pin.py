"""Record what a release stores and answers, as a new folder of fixtures.

Run it with the Python of an environment that has the release installed:

    PYTHONPATH=tests RELEASE/.venv/bin/python tests/release/pin.py tests/release/NAME

It uses only the public surface, so it suits any release. If the folder exists, this only adds the digests
of the weights on this kind of machine.
"""

import json
import os
import pickle
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
from support import release
from support.encoders import tiny_encoder
from support.processes import chunkwise, free_port

HELPS = (
    *("check", "train", "predict", "score", "evaluate", "split", "up", "schedule", "unschedule"),
    *(f"models {action}" for action in ("list", "show", "promote", "rollback", "export")),
    *("cache show", "cache prune", "suggest", "serve", "drift", "status", "models prune"),
)
# A wheel is large, and holds nothing that a later release reads.
LEFT_OUT = shutil.ignore_patterns("*.whl", "Dockerfile", ".dockerignore")


def printed(*arguments):
    return [json.loads(line) for line in chunkwise(*arguments, "--json").finish().stdout.splitlines()]


def start_training(source, settings):
    return chunkwise("train", source, "--json", *release.flags_of({"vectors": "none"} | settings))


def train(source, name, settings):
    with start_training(source, {"name": name} | settings) as command:
        command.process.wait()
        assert command.stdout, command.stderr
        return json.loads(command.stdout)


def new_home(name):
    os.environ["CHUNKWISE_HOME"] = str(Path(name).absolute())
    return Path(name).absolute()


def pin_export(name, new_rows, target):
    """Return the folder's first answers."""
    printed("models", "export", f"{name}/1", f"exported-{name}")
    shutil.copytree(f"exported-{name}", target / name, ignore=LEFT_OUT)
    return printed("predict", target / name, new_rows)[:12]


def pack_registry(home, archive):
    shutil.copytree(home / "mlflow/artifacts", home / "packed/artifacts", ignore=LEFT_OUT)
    with closing(sqlite3.connect(home / "mlflow/mlflow.db")) as database:
        (home / "packed/mlflow.sql").write_text("\n".join(database.iterdump()).replace(str(Path.cwd()), ""))
    shutil.make_archive(archive, "xztar", home / "packed")


def pin_runs(target):
    new_home("runs")
    results, answers = {}, {}
    for name, (source, new_rows, settings) in release.RUNS.items():
        results[name] = train(source, name, settings)
        if name in release.EXPORTED:
            lines = pin_export(name, new_rows, target)
            answers[name] = [[line["label"], line["probability"], line.get("unsure")] for line in lines]
    return {"runs": results, "answers": answers}


def pin_checkpoint(target):
    home = new_home("killed")
    with start_training("texts.csv", release.CHECKPOINTED) as command:
        command.wait_for_log("Epoch 1")
    [attempt] = home.glob("work/checkpoints/*/*")
    shutil.copytree(attempt, "checkpoint/attempt", ignore=shutil.ignore_patterns(".*"))
    shutil.make_archive(target / "checkpoint", "xztar", "checkpoint")
    return {"resumed": train("texts.csv", "texts", release.CHECKPOINTED)}


def pin_registry(target):
    home = new_home("home")
    nights = [train("texts.csv", "tickets", settings) for settings in release.NIGHTS]
    pack_registry(home, target / "registry")
    commands = {command: printed(*command.split()) for command in release.COMMANDS}
    [score] = printed("score", "tickets", "new.csv", "scored.csv")
    next_night = train(release.NEXT_NIGHT[0], "tickets", release.NEXT_NIGHT[1])
    return {"nights": nights, "commands": commands, "score": score, "next_night": next_night}


def pin_production(target):
    home, answers = new_home("production"), {}
    tiny_encoder(Path("tiny-encoder"))
    for name, (source, new_rows, settings) in release.LATER_RUNS.items():
        train(source, name, settings)
        answers[name] = pin_export(name, new_rows, target)
    for source, settings in release.MEMBER_NIGHTS:
        train(source, "members", settings)
    printed("models", "rollback", "members")
    pack_registry(home, target / "history")
    return {
        "answers": answers,
        "versions": printed("models", "list")[0],
        "history": printed("models", "show", "members")[0]["history"],
        "drift": pin_traffic(target),
        "estimators": pin_estimators(target),
    }


def pin_traffic(target):
    """Log a server's traffic, and return what `drift` makes of it."""
    rows = [{"visits": n, "autopay": "True", "branch": "01", "cover": "Full"} for n in range(0, 4000, 100)]
    with chunkwise("serve", "members", "--port", port := free_port(), "--log", "traffic", "--json") as server:
        server.wait_for_log("url")
        httpx.post(f"http://127.0.0.1:{port}/predict", json={"rows": rows}).raise_for_status()
    shutil.copytree("traffic", target / "traffic")
    return chunkwise("drift", target / "members", target / "traffic", "--json").result(3)


def pin_estimators(target):
    from chunkwise.pipeline import ChunkwiseClassifier

    fitted = {name: ChunkwiseClassifier().fit(*rows) for name, rows in release.estimator_inputs(0).items()}
    (target / "estimators.pickle").write_bytes(pickle.dumps(fitted))
    new = release.estimator_inputs(1)
    return {name: each.predict_proba(new[name][0][:5]).tolist() for name, each in fitted.items()}


def pin_surface():
    from chunkwise.flows.drift import drift
    from chunkwise.flows.score import score
    from chunkwise.flows.train import train

    def parameters(flow):
        schema = flow.parameters.model_dump_for_openapi()["properties"]
        wording = ("title", "description", "position")
        return {name: {key: each[key] for key in each if key not in wording} for name, each in schema.items()}

    def flags_of(command):
        text = chunkwise(*command.split(), "--help").finish().stdout
        if "--help-all" in text:
            text = chunkwise(*command.split(), "--help-all").finish().stdout
        return release.flags_in(text)

    flags = {each: flags_of(each) for each in HELPS}
    return {"flags": flags, "parameters": {flow.name: parameters(flow) for flow in (train, score, drift)}}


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
        os.environ["HF_HUB_CACHE"] = f"{folder}/hub"  # With no encoder to be had, every release learns words.
        release.write_sources()
        add_weights(target)
        if (target / "pinned.json").exists():
            return
        pinned = {"machine": release.machine(), **pin_surface()}
        pinned |= pin_runs(target) | pin_checkpoint(target) | pin_registry(target)
        for name, parts in {"pinned": pinned, "production": pin_production(target)}.items():
            lines = [f"{json.dumps(part)}: {json.dumps(value)}" for part, value in parts.items()]
            (target / f"{name}.json").write_text("{\n" + ",\n".join(lines).replace(folder, "") + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
