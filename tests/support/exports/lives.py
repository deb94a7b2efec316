"""A model's life over many nights, with each night's true effect. Rows that no export has tell that."""

import functools
import json
import random
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.metrics import average_precision_score

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.gate.verdict import NOT_PROMOTED
from chunkwise.pipeline.registry.versions import Registry
from support.exports.subjects import Subject, subject

# Without an encoder, only a named effort makes the search whose folds a default run has.
WITH_FOLDS = {"effort": "balanced"}


@dataclass
class Tally:
    ordinary: int = 0
    held: list = field(default_factory=list)
    better: int = 0  # ordinary nights whose model was truly better than the champion
    passed_over: list = field(default_factory=list)  # those of them that were not promoted
    broken: int = 0
    let_through: list = field(default_factory=list)
    costly: list = field(default_factory=list)  # broken nights that cost the champion over a point
    most_below_best: float = 0.0  # how far a champion's accuracy has been under an earlier one's

    @property
    def figures(self):
        counts = {
            name: len(value) if isinstance(value, list) else value for name, value in vars(self).items()
        }
        return json.dumps(counts)


class Life:
    def __init__(self, own: Subject, name, tally, **settings):
        self.own, self.name, self.tally, self.settings = own, name, tally, {"name": name, **settings}
        self.registry, self._truths, self._best = Registry(), {}, 0.0

    def begin(self, rows):
        """A model of very few rows may miss the baseline by chance."""
        if (result := self.night(rows))["outcome"] != "promoted":
            self.tally.held.append(f"{self.name}/1: {result['reason']}")
            assert main(["models", "promote", f"{self.name}/1"]) == 0

    def night(self, rows, **settings):
        """With --time-column, each row starts with its time."""
        header = ("at", *self.own.header) if "time_column" in self.settings else None
        return self.own.night(rows, header, **self.settings | settings)

    def ordinary(self, rows):
        before, result, tally = self._champion(), self.night(rows), self.tally
        story = f"{self.name}/{result['version']}: {result['reason']}"
        tally.ordinary += 1
        if result["outcome"] == "held":
            tally.held.append(story)
        if self._truth(result["version"])[1] > self._truth(before)[1]:
            tally.better += 1
            if result["outcome"] != "promoted":
                tally.passed_over.append(story)
        self._best = max(self._best, self._truth(before)[0])
        tally.most_below_best = max(tally.most_below_best, self._best - self._truth(self._champion())[0])
        return result

    def broken(self, kind, rows):
        """The version is removed afterwards, so that one champion meets many broken nights."""
        self.tally.broken += 1
        try:
            result = self.night(rows, promote=False)
        except InputError:
            return
        if result["outcome"] == "unchanged":
            return
        if NOT_PROMOTED in result["reason"]:
            lost = self._truth(self._champion())[0] - self._truth(result["version"])[0]
            story = f"{self.name}, {kind}, {100 * lost:.1f} points: {result['reason']}"
            self.tally.let_through.append(story)
            if lost > 0.01:
                self.tally.costly.append(story)
        self.registry.client.delete_model_version(self.name, str(result["version"]))
        self._truths.pop(result["version"], None)

    def change_truth(self, change):
        """From now on, real rows look like this."""
        self.own, self._truths, self._best = replace(self.own, clean=change(self.own.clean)), {}, 0.0

    def _champion(self):
        return self.registry.aliased(self.name).number

    def _truth(self, version):
        """Return the version's accuracy, and its score by the gate's default metric."""
        if version not in self._truths:
            own, model = self.own, load_model(f"{self.name}/{version}")
            inputs = [
                dict(zip(own.header, row, strict=True)) if own.is_table else row[0] for row in own.clean
            ]
            chances, labels = model.predict_proba(inputs), np.array([row[-1] for row in own.clean])
            is_true = np.array(model.labels) == labels[:, None]
            accuracy = score = is_true[np.arange(len(labels)), chances.argmax(axis=1)].mean()
            if own.is_table:
                score = np.log((chances * is_true).sum(axis=1).clip(1e-15)).mean()
            elif "rare" in model.labels:
                score = average_precision_score(labels == "rare", chances[:, model.labels.index("rare")])
            self._truths[version] = float(accuracy), float(score)
        return self._truths[version]


def drawn(own, seed, exported, labels=None):
    """Return a subject with so many rows to export, perhaps of so many labels. All others tell the truth."""
    chance, rows = random.Random(seed), own.pool + own.clean
    if labels:
        chosen = set(chance.sample(sorted({row[-1] for row in rows}), labels))
        rows = [row for row in rows if row[-1] in chosen]
    rows = chance.sample(rows, len(rows))
    return replace(
        own, pool=rows[:exported], clean=rows[exported:][:5000], settings=own.settings | WITH_FOLDS
    )


@functools.cache
def with_a_rare_label(name, data, seed, share=0.022):
    """A few of the labels become `rare`, and the others `usual`."""
    own = subject(name, data)
    labels = sorted({row[-1] for row in own.pool})
    rare = set(random.Random(seed).sample(labels, round(share * len(labels))))

    def merged(rows):
        return [(text, "rare" if label in rare else "usual") for text, label in rows]

    return replace(own, pool=merged(own.pool), clean=merged(own.clean))
