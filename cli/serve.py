"""`chunkwise serve`."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, port_number, positive
from chunkwise.cli.printing import log_to_standard_error, print_json, warn
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.serving.settings import HOST, PORT, ServerSettings
from chunkwise.pipeline.settings import MODEL_HELP, TRUST_HELP

if TYPE_CHECKING:
    from starlette.applications import Starlette

_FOR_WORKERS = "CHUNKWISE_SERVER_SETTINGS"


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands, "serve", _serve, "Answer HTTP requests with a model, and follow its promotions."
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "--host",
        default=HOST,
        help="Listen on this address. Beyond loopback, set CHUNKWISE_SERVE_TOKEN too. (default: %(default)s)",
    )
    parser.add_argument(
        "--port",
        type=port_number,
        default=PORT,
        help="Listen on this port. 0 takes a free one. (default: %(default)s)",
    )
    parser.add_argument(
        "--workers",
        metavar="N",
        type=positive,
        default=1,
        help="Run this many processes. (default: %(default)s)",
    )
    parser.add_argument(
        "--log", metavar="FOLDER", help="Write each row and its answer to this folder, and take feedback."
    )
    parser.add_argument("--shadow", metavar="MODEL", help="Also log what this model would have answered.")
    parser.add_argument("--no-token", action="store_true", help="Let other machines in without a token.")
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)


def _serve(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.serving import server

    server.require_token(options.host, options.no_token)
    settings = ServerSettings(options.model, options.trust_code, options.log, options.shadow)
    # With several workers too, a bad model or log is refused here, and once.
    follower, shadow = server.followers_for(settings)
    server.open_log(settings, follower.current.model)
    warn(follower.current.model.warnings)
    with server.listen(options.host, options.port) as listener, suppress(KeyboardInterrupt):
        url, model = server.url_of(listener), follower.current.model
        if options.json:
            print_json({"url": url, "name": model.name, "version": model.version})
        else:
            print(f"Serving {model.title} at {url}. Ctrl-C stops it.")
        sys.stdout.flush()
        del model  # It must not stay in memory once another version has taken over.
        if options.workers == 1:
            server.run_alone(server.following_app(follower, shadow, settings), listener)
        else:
            del follower, shadow
            os.environ[_FOR_WORKERS] = to_json((settings, os.getpid())).decode()
            server.run_workers(f"{__name__}:{worker_app.__name__}", listener, options.workers)


def worker_app() -> "Starlette":
    from chunkwise.pipeline.serving.server import followers_for, following_app

    log_to_standard_error()
    settings, parent = from_json(os.environ[_FOR_WORKERS], tuple[ServerSettings, int])

    def end_with_parent() -> None:
        if os.getppid() != parent:
            signal.raise_signal(signal.SIGTERM)

    return following_app(*followers_for(settings), settings, end_with_parent)
