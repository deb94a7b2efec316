"""The steps of a run in this process, with no Prefect and no cluster."""

import uuid

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.commands import score as scoring_steps
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.rows.reading import read_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.models.base import SearchSpace
from chunkwise.pipeline.run import Run, StuckResult
from chunkwise.pipeline.search.trials import recipe_of
from chunkwise.pipeline.settings import ScoringSettings, Settings
from chunkwise.pipeline.store.outputs import Store

# Most tests are about something else than the encoder, which would take them several times as long.
WORDS_ALONE = {"vectors": "none", "encoder": "none"}
DEFAULTS = {"vectors": "auto", "encoder": None}  # These undo that.

_stores = []


def release_stores():
    """Each store renews its claim from a thread, which would go on writing during later tests."""
    while _stores:
        _stores.pop().release()


def new_run(source, **settings):
    settings = Settings(source, **{**WORDS_ALONE, "name": "tickets", **settings})
    _stores.append(store := Store(settings.work_dir, settings.run_name))
    return Run(settings, store, InProcess())


def job_for(source, **settings):
    run = new_run(source, **settings)
    return job_of(run, steps.tokenize(run, steps.download(run)))


def first_recipe(data):
    """Return the recipe of a run without a search, or else that of the search's first variant."""
    if not data.plan.searches:
        return data.plan.single_recipe
    space = SearchSpace(data.recipe.rows, data.embeddings, False, False, "fast")
    return recipe_of(next(data.recipe.model.variants(space, []))[0], data.recipe, "own")


def job_of(run, data):
    recipe = first_recipe(data)
    return recipe.model.job(recipe.training_rows(InProcess(), run.store))


def candidate_of(run):
    return steps.train(run, steps.tokenize(run, steps.download(run)))


def weights_of(source, **settings):
    """Trains without registering."""
    return candidate_of(new_run(source, **settings)).lineage.weights_sha256


def train(source, **settings):
    run = new_run(source, **settings)
    try:
        candidate = candidate_of(run)
        if isinstance(candidate, StuckResult):
            return _printed(candidate)
        return _printed(steps.register(run, candidate, steps.validate(run, candidate), uuid.uuid4().hex))
    finally:
        run.store.release()


def score(model, source, output):
    run = Run(ScoringSettings(model, source, output), Store(), InProcess())
    return _printed(scoring_steps.score(run, scoring_steps.resolve(run), scoring_steps.download(run)))


def rows_of(source, test=None, **split):
    store = Store()
    test = test and take_snapshot(str(test), store)
    settings = DataSettings(**{f"{role}_column": name for role, name in split.items()})
    return read_rows(take_snapshot(str(source), store), test, settings, store)


def _printed(result):
    """Return what `--json` prints of the result."""
    return to_plain(result) | {"seconds": {}}
