"""The `chunkwise` command. Heavy libraries are imported by the command that needs them."""

import argparse
import gc
import importlib
import io
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence

from chunkwise.cli.printing import log_to_standard_error, printable
from chunkwise.pipeline.core.environment import release, turn_telemetry_off
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.data.fetch.proxies import bypass_proxies_for_loopback

FAILURE, BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141
# Each is a module of this package. `access` is in the one of `up`, and `unschedule` in that of `schedule`.
_COMMANDS = (
    *("check", "train", "predict", "serve", "feedback", "score", "evaluate", "drift"),
    *("suggest", "split", "status", "models", "up", "schedule", "cache", "erase"),
)
_EXIT_SECONDS = 15
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BAD_PATHS = (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser(*arguments[:1]).parse_args(arguments)
    turn_telemetry_off()
    bypass_proxies_for_loopback()
    log_to_standard_error()
    try:
        status = options.command(options)
        sys.stdout.flush()
        return int(status or 0)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as in `chunkwise predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Exception as error:
        if os.environ.get("CHUNKWISE_DEBUG"):
            traceback.print_exc()
        print(f"Error: {printable(describe(error))}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, (InputError, *_BAD_PATHS)) else FAILURE


def run() -> None:
    """The console script."""
    _leave_ascii()
    # A shell starts background jobs with Ctrl-C ignored, and a supervisor stops them with SIGTERM.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _repeat_lost_interrupt
    # Otherwise Prefect prints a complaint for each batch of the log that its server misses.
    logging.raiseExceptions = bool(os.environ.get("CHUNKWISE_DEBUG"))
    gc.set_threshold(100_000)  # At Python's default, collecting takes a quarter of the imports' time.
    status = main()
    _limit_exit(status)
    logging.disable()
    gc.freeze()  # Otherwise the interpreter spends a second collecting the libraries on its way out.
    sys.exit(status)


def _leave_ascii() -> None:
    """An ASCII locale would garble arguments and file names too, and only Python's start can change that."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})


def _limit_exit(status: int) -> None:
    """At exit Prefect sends the events that it still holds. If its server is away, each can take minutes.
    The command's work is over, so a Ctrl-C only cuts the wait short."""
    uses_prefect = "prefect" in sys.modules

    def give_up(*signalled: object) -> None:
        if uses_prefect and status not in (FAILURE, BAD_INPUT, INTERRUPTED, BROKEN_PIPE):
            print("Warning: Prefect's record of this run may be incomplete.", file=sys.stderr, flush=True)
        os._exit(status)

    for number in _STOP_SIGNALS:
        signal.signal(number, give_up)
    if uses_prefect:
        timer = threading.Timer(_EXIT_SECONDS, give_up)
        timer.daemon = True
        timer.start()


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python ignores a Ctrl-C that strikes during a finalizer, and Dask runs one for every task."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(lost)


def _parser(first_argument: str | None = None) -> argparse.ArgumentParser:
    """If the first argument names a command, the others are not even imported."""
    parser = argparse.ArgumentParser(
        prog="chunkwise",
        description="Turn labelled data into a validated, registered classifier.",
        epilog="Start with: chunkwise train demo --effort fast --vectors corpus",
    )
    is_known = first_argument in _COMMANDS
    if not is_known:
        parser.add_argument("--version", action="version", version=f"chunkwise {release()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in [first_argument] if is_known else _COMMANDS:
        importlib.import_module(f"chunkwise.cli.{name}").add_parser(commands)
    return parser
