"""The steps of a run in this process, with no Prefect and no cluster."""

import uuid

from chunkwise.pipeline import score as scoring_steps
from chunkwise.pipeline import train as steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.fetch.snapshots import take_snapshot
from chunkwise.pipeline.rows.stored import read_rows
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import DataSettings, ScoringSettings, Settings
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.training.fitting import job_of


def new_run(source, **settings):
    settings = Settings(source, **{"vectors": "none", "name": "tickets", **settings})
    return Run(settings, Store(settings.work_dir, settings.run_name), InProcess())


def job_for(source, **settings):
    run = new_run(source, **settings)
    data = steps.tokenize(run, steps.download(run))
    return job_of(data.chunks, data.rows.learned_labels, data.settings)


def candidate_of(run):
    return steps.train(run, steps.tokenize(run, steps.download(run)))


def weights_of(source, **settings):
    """Trains without registering."""
    return candidate_of(new_run(source, **settings)).lineage["weights_sha256"]


def train(source, **settings):
    run = new_run(source, **settings)
    try:
        candidate = candidate_of(run)
        if isinstance(candidate, steps.Stuck):
            return candidate.result
        return steps.register(run, candidate, steps.validate(run, candidate), uuid.uuid4().hex) | {
            "seconds": {}
        }
    finally:
        run.store.release()


def score(model, source, output):
    run = Run(ScoringSettings(model, source, output), Store(), InProcess())
    return scoring_steps.score(run, scoring_steps.resolve(run), scoring_steps.download(run)) | {"seconds": {}}


def rows_of(source, test=None, **split):
    store = Store()
    test = test and take_snapshot(str(test), store)
    settings = DataSettings(**{f"{role}_column": name for role, name in split.items()})
    return read_rows(take_snapshot(str(source), store), test, settings, store)
