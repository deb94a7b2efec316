"""`chunkwise access`."""

import argparse
import shlex

from chunkwise.cli.options import Commands, add_command
from chunkwise.cli.printing import keep_output_private, print_json
from chunkwise.cli.up import PAGES
from chunkwise.pipeline.core.errors import InputError


def add_parser(commands: Commands) -> None:
    add_command(
        commands,
        "access",
        _access,
        "Print the links to the servers of `up`, and the variables that Prefect's and Dask's own tools need.",
    )


def _access(options: argparse.Namespace) -> None:
    from chunkwise.flows.stack.address import running_stack

    if not (stack := running_stack()):
        raise InputError("The servers are not running. Start them with `chunkwise up`.")
    keep_output_private()
    links = {key: link for key in PAGES if (link := getattr(stack.addresses, key))}
    if options.json:
        print_json(links | {"variables": stack.variables()})
        return
    for key, link in links.items():  # A shell takes these lines for comments, so it can run the output.
        print(f"# {PAGES[key]}: {link}")
    for name, value in stack.variables().items():
        print(f"export {name}={shlex.quote(value)}")
