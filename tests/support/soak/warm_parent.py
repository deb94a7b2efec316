"""A program that imports the libraries once, and forks a process for each request on its standard input.

A fork starts in milliseconds, and a fresh interpreter in seconds. A fork still exits as any program does.
"""

import gc
import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import fsspec.config

from chunkwise.cli.printing import log_to_standard_error
from chunkwise.pipeline.registry.history import history

_MODULES = (
    *("chunkwise.cli.main", "chunkwise.flows.train", "prefect.flow_engine", "prefect.task_engine"),
    *("chunkwise.pipeline.cluster.dask_executor", "distributed.cli.dask_scheduler"),
    *("distributed.cli.dask_worker", "s3fs"),
)


def chunkwise(progress, *arguments):
    """The command. It writes the name of each step that begins to the file `progress`."""
    from prefect.context import refresh_global_settings_context

    from chunkwise.cli.main import run
    from chunkwise.pipeline import steps

    def note(step):
        with Path(progress).open("a") as file:
            print(step, file=file)

    def noted(step, function, *arguments, **options):
        note(step)
        result = function(*arguments, **options)
        if step == "register":
            note("end")
        return result

    for step in ("download", "tokenize", "train", "validate", "register"):
        setattr(steps, step, partial(noted, step, getattr(steps, step)))
    refresh_global_settings_context()
    sys.argv[1:] = arguments
    run()


def dask(command, *arguments):
    import_module(f"distributed.cli.dask_{command}").main(arguments)


def inspect(name):
    """Print what the registry holds. Every version is loaded, and must answer."""
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    versions = registry.versions(name)
    for version in versions:
        assert registry.load(version).predict(["parcel courier late"]) == ["delivery"]
    champion = registry.aliased(name)
    found = {
        "weights": [each.tags["weights_sha256"] for each in versions],
        "outcomes": [each.outcome for each in versions],
        "champion": champion and champion.number,
        "history": [each.version for each in history(registry, name)],
    }
    print(json.dumps(found))


def _warm_up():
    """A small run loads the kernels, and the modules that are imported late."""
    from support.data import tickets, write_csv
    from support.runs import train

    for module in _MODULES:
        import_module(module)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHUNKWISE_HOME"] = folder
        train(write_csv(Path(folder, "rows.csv"), tickets(200)), chunks=3, epochs=1)


def _serve():
    """Return a request in the process that was forked for it. The parent exits when its input ends."""
    children = set()
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            children.discard(ended)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif answer := os.fork():
            children.add(answer)
        else:
            return request
        print(json.dumps(answer), flush=True)
    for child in children:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
    os._exit(0)


def _become(request):
    os.setsid()
    for number, path in enumerate((os.devnull, request["out"], request["err"])):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    os.environ.update(request["environment"])
    fsspec.config.set_conf_env(fsspec.config.conf)  # It read its variables when it was imported.
    globals()[request["function"]](*request["arguments"])


if __name__ == "__main__":
    log_to_standard_error()  # The command does this before it imports Prefect and Dask.
    _warm_up()
    gc.freeze()  # The forks then keep sharing these pages.
    print("ready", flush=True)
    _become(_serve())
