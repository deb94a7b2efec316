"""How often `chunkwise drift` raises a false alarm, and how often it catches a fifth of foreign rows."""

import argparse
import json
import random
import tempfile
from pathlib import Path

import data
import numpy as np
from measuring import CHUNKWISE, measure, print_row

from chunkwise.pipeline import load_model
from chunkwise.pipeline.commands.drift import THRESHOLDS
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.comparison import differences
from chunkwise.pipeline.monitor.measures import Measures, model_measures, predictions_of
from chunkwise.pipeline.registry.drift_files import PROFILE, read_profile

ROWS, FOREIGN_ROWS, SAMPLES, MOST_POOLED = 500, 100, 500, 5000
FAST = ("--effort", "fast", "--vectors", "none")
# The source, its flags, its ordinary traffic, and the foreign kinds.
CASES = {
    "Banking77, words": ("banking77/train.csv", FAST, "Banking77", ("CLINC150", "GoEmotions")),
    "Banking77": ("banking77/train.csv", (), "Banking77", ("CLINC150", "GoEmotions")),
    "Banking77, ten rows a label": ("banking77/train-10.csv", (), "Banking77", ("CLINC150", "GoEmotions")),
    "CLINC150, words": ("clinc150/train.csv", FAST, "CLINC150", ("Banking77", "out of scope")),
    "CLINC150": ("clinc150/train.csv", (), "CLINC150", ("Banking77", "out of scope")),
    "GoEmotions, words": (
        "goemotions/train.tsv",
        (*FAST, "--multi-label"),
        "GoEmotions",
        ("Banking77", "CLINC150"),
    ),
    "GoEmotions": ("goemotions/train.tsv", ("--multi-label",), "GoEmotions", ("Banking77", "CLINC150")),
    "20 Newsgroups, words": ("20 Newsgroups", FAST, "20 Newsgroups", ("IMDB", "Banking77")),
    "IMDB, words": ("IMDB", FAST, "IMDB", ("20 Newsgroups", "Banking77")),
}


def pools_in(folder: Path, scratch: Path) -> dict[str, list[str]]:
    """Return each set's test texts. Write the training rows of the archives, so that no model sees those."""
    pools = {}
    for title in data.SETS:
        training, test = data.real_rows(folder, title)
        data.write_csv(scratch / title, training)
        pools[title] = [text for text, _ in test]
    clinc = json.loads((folder / "clinc150/data_full.json").read_text())
    pools["CLINC150"], pools["out of scope"] = (
        [row[0] for row in clinc[part]] for part in ("test", "oos_test")
    )
    comments = (folder / "goemotions/test.tsv").read_text().splitlines()
    pools["GoEmotions"] = [line.partition("\t")[0] for line in comments]
    return {
        name: random.Random(0).sample(texts, min(len(texts), MOST_POOLED)) for name, texts in pools.items()
    }


def alarms(folder: Path, ordinary: list[str], foreign: list[str]) -> float:
    """Each text is measured once, and the samples are drawn from the measures."""
    model, profile = load_model(folder), read_profile(folder / PROFILE)
    inputs = Inputs.of(ordinary + foreign)
    predictions = predictions_of(model, inputs)
    centres = profile.centres_for(predictions.vectors)
    gauges, marks = model_measures(model, inputs, predictions, centres)
    chance, count, mixed_in = np.random.default_rng(0), 0, FOREIGN_ROWS if foreign else 0
    for _ in range(SAMPLES):
        own = chance.choice(len(ordinary), ROWS - mixed_in, replace=False)
        rows = np.append(own, len(ordinary) + chance.permutation(len(foreign))[:mixed_in])
        sample = Measures(
            {subject: values[rows] for subject, values in gauges.items()},
            {subject: [cells[row] for row in rows] for subject, cells in marks.items()},
        )
        count += bool(differences(profile, sample, np.ones(ROWS), THRESHOLDS))
    return count / SAMPLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_flag(parser)
    parser.add_argument("--home", type=Path, help="keep the models here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, pools = options.home or Path(scratch), pools_in(options.data, Path(scratch))
        print_row("Model", "False alarms", "Caught, with a fifth of the rows from", is_header=True)
        for number, (title, (source, flags, ordinary, foreign)) in enumerate(CASES.items()):
            if not (folder := home / f"model-{number}").exists():
                path = Path(scratch, source) if source in data.SETS else options.data / source
                environment = {"CHUNKWISE_HOME": str(home), "CHUNKWISE_OFFLINE": "0"}
                measure([CHUNKWISE, "train", path, "--name", folder.name, *flags], **environment)
                measure([CHUNKWISE, "models", "export", f"{folder.name}/1", folder], **environment)
            caught = (f"{name} {alarms(folder, pools[ordinary], pools[name]):.0%}" for name in foreign)
            print_row(title, f"{alarms(folder, pools[ordinary], []):.1%}", ", ".join(caught))


if __name__ == "__main__":
    main()
