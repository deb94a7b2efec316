"""`chunkwise up`."""

import argparse
import sys
from contextlib import suppress

from chunkwise.cli.options import Commands, add_command, port_number, positive
from chunkwise.cli.printing import print_json, print_table
from chunkwise.pipeline.cluster.settings import WORKERS_HELP

_TITLES = {
    "prefect_ui": "Prefect UI",
    "dask_dashboard": "Dask dashboard",
    "mlflow_ui": "MLflow UI",
    "prefect_api": "PREFECT_API_URL",
    "scheduler": "Dask scheduler",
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


def _up(options: argparse.Namespace) -> None:
    from chunkwise.flows.stack import run_stack

    def show_front_page(address: str) -> None:
        width = max(map(len, _TITLES.values()))
        print(
            f"{'Front page':{width}}  {address}", file=sys.stderr if options.json else sys.stdout, flush=True
        )

    def show(addresses: dict[str, str]) -> None:
        if options.json:
            print_json(addresses)
        else:
            print_table([(title, addresses[key]) for key, title in _TITLES.items() if key in addresses])
        sys.stdout.flush()
        print("The stack is up. Ctrl-C stops it.", file=sys.stderr)

    with suppress(KeyboardInterrupt):
        run_stack(options.port, options.workers, "chunkwise.cli.standby", show_front_page, show)
