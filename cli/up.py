"""`chunkwise up` and `chunkwise access`."""

import argparse
import shlex
import sys
from contextlib import suppress

from chunkwise.cli.options import Commands, add_command, port_number, positive
from chunkwise.cli.printing import keep_output_private, print_json
from chunkwise.pipeline.cluster.settings import WORKERS_HELP
from chunkwise.pipeline.core.errors import InputError

_PAGES = {
    "front_page": "Front page",
    "prefect_ui": "Prefect UI",
    "dask_dashboard": "Dask dashboard",
    "mlflow_ui": "MLflow UI",
}


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands, "up", _up, "Run a front page and the servers that schedules need, until you press Ctrl-C."
    )
    parser.add_argument(
        "--port",
        type=port_number,
        default=4200,
        help="Serve Prefect on this port, or on a free one if it is taken. (default: %(default)s)",
    )
    parser.add_argument("--workers", metavar="N", type=positive, help=WORKERS_HELP)
    add_command(
        commands,
        "access",
        _access,
        "Print the links to the servers of `up`, and the variables that Prefect's and Dask's own tools need.",
    )


def _up(options: argparse.Namespace) -> None:
    from chunkwise.flows.stack.address import Addresses
    from chunkwise.flows.stack.supervisor import run_stack

    def line(page: str, link: str) -> str:
        return f"{_PAGES[page]:{max(map(len, _PAGES.values()))}}  {link}"

    def show_front_page(link: str) -> None:
        print(line("front_page", link), file=sys.stderr if options.json else sys.stdout, flush=True)

    def show(addresses: Addresses) -> None:
        if options.json:
            print_json(addresses)
        else:
            for page in list(_PAGES)[1:]:
                if link := getattr(addresses, page):
                    print(line(page, link))
        sys.stdout.flush()
        print("The stack is up. Ctrl-C stops it.", file=sys.stderr)

    keep_output_private()
    with suppress(KeyboardInterrupt):
        run_stack(options.port, options.workers, show_front_page, show)


def _access(options: argparse.Namespace) -> None:
    from chunkwise.flows.stack.address import running_stack

    if not (stack := running_stack()):
        raise InputError("The servers are not running. Start them with `chunkwise up`.")
    keep_output_private()
    links = {key: link for key in _PAGES if (link := getattr(stack.addresses, key))}
    if options.json:
        print_json(links | {"variables": stack.variables()})
        return
    for key, link in links.items():  # A shell takes these lines for comments, so it can run the output.
        print(f"# {_PAGES[key]}: {link}")
    for name, value in stack.variables().items():
        print(f"export {name}={shlex.quote(value)}")
