"""`chunkwise schedule` and `chunkwise unschedule`."""

import argparse
import logging

from chunkwise.cli.options import Commands, add_command, add_run_settings, run_settings
from chunkwise.cli.printing import labelled, print_json, print_table
from chunkwise.flows import POOL
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.settings import DriftSettings, Settings

log = logging.getLogger(__name__)

_SHOWN_DATES = 3


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands, "schedule", _schedule, "Retrain a model on a schedule. It takes the settings of train."
    )
    parser.add_argument("--cron", default="0 3 * * *", help="Run at these times. (default: '%(default)s')")
    add_schedule_flags(parser)
    add_run_settings(
        parser, Settings, common=("name", "id_column", "feedback", "max_data_age", "keep_versions", "notify")
    )
    stop = add_command(commands, "unschedule", _unschedule, "Remove a model's schedule.", json=False)
    stop.add_argument("name", metavar="NAME", help="Stop retraining the model of this name.")
    stop.add_argument("--drift", action="store_true", help="Stop looking for drift, and go on retraining.")


def add_schedule_flags(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--timezone",
        default="UTC",
        help="Read --cron in this time zone, such as Europe/Paris. (default: %(default)s)",
    )
    parser.add_argument(
        "--pool", default=POOL, help="Send the runs to this Prefect work pool. (default: %(default)s)"
    )
    parser.add_argument(
        "--try-notify",
        action="store_true",
        help="Send a trial alert first, and make no schedule if that fails.",
    )


def _schedule(options: argparse.Namespace) -> None:
    make_schedule(run_settings(Settings, options), options, "retrains")


def make_schedule(settings: Settings | DriftSettings, options: argparse.Namespace, verb: str) -> None:
    from chunkwise.flows.cron import Cron
    from chunkwise.flows.deployments import schedule
    from chunkwise.flows.notifications import send_trial, shown
    from chunkwise.flows.stack.prefect_api import prefect_api
    from chunkwise.flows.stack.status import when
    from chunkwise.pipeline.commands.preflight import refuse_obvious_faults, refuse_to_schedule

    refuse_to_schedule(settings)
    if options.try_notify and not settings.notify:
        raise InputError("--try-notify needs --notify, to know where to send the alert.")
    if options.pool == POOL:  # Another pool's workers may have files that this machine lacks.
        refuse_obvious_faults(settings)
    name, cron = settings.model_name, Cron.checked(options.cron, options.timezone)
    with prefect_api():
        if options.try_notify and settings.notify:
            send_trial(settings.notify, name)
            log.info("%s has taken a trial alert.", shown(settings.notify))
        deployment = schedule(settings, cron, options.pool)
    dates = cron.next_dates(_SHOWN_DATES)
    if options.json:
        print_json({"name": name, "deployment": deployment, **to_plain(cron), "next_runs": dates})
    else:
        print(f"{deployment} {verb} {name} at '{cron.cron}' ({cron.timezone}).")
        print_table(labelled("next runs", list(map(when, dates))))
        print(f"It runs while `chunkwise up`, or another worker of the pool {options.pool}, is running.")


def _unschedule(options: argparse.Namespace) -> None:
    from chunkwise.flows.deployments import unschedule
    from chunkwise.flows.stack.prefect_api import prefect_api

    with prefect_api():
        unschedule(options.name, options.drift)
    print(
        f"{options.name} is no longer {'checked for drift' if options.drift else 'retrained'} on a schedule."
    )
