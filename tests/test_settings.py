from pathlib import Path

import pytest

from chunkwise.cli.main import _parser
from chunkwise.cli.options import run_settings
from chunkwise.pipeline import InputError
from chunkwise.pipeline.settings import Settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"chunks": 0}, "--chunks must be at least 1"),
        ({"epochs": 1.5}, "--epochs must be a whole number"),
        ({"epochs": True}, "--epochs must be a whole number"),
        ({"min_accuracy": 90}, "--min-accuracy must be at most 1"),
        ({"learning_rate": float("nan")}, "--learning-rate must be a number"),
        ({"optimizer": "newton"}, "--optimizer must be one of adagrad"),
        ({"name": "../up"}, "--name"),
        ({"name": "it's"}, "--name"),
        ({"sha256": "abc"}, "64 hexadecimal"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"max_data_age": "soon"}, "such as 36h"),
        ({"encoding": "klingon"}, "--encoding klingon is unknown"),
        ({"encoding": "base64"}, "--encoding base64 is unknown"),
        ({"separator": "::"}, "one character"),
        ({"target_precision": 95}, "below 1"),
        ({"epoch": 3}, "Did you mean epochs"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(InputError, match=message):
        Settings.from_values({"source": "demo", **values}, Path.cwd())


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("demo", "demo"),
        ("/data/exports/*.csv", "exports"),
        ("/data/20news-bydate.tar.gz", "20news-bydate"),
        ("/data/banking77/train.csv", "banking77-train"),
        ("/data/my tickets (1).csv", "my-tickets-1"),
        ("https://user:secret@example.org/export.jsonl?token=1", "export"),
    ],
)
def test_the_default_name_comes_from_the_source(source, name):
    assert Settings(source).run_name == name


def test_flags_win_over_the_config_file_whose_paths_are_relative_to_it(tmp_path):
    (tmp_path / "project").mkdir()
    config = (
        'source = "rows.csv"\ntest = "old.csv"\nepochs = 3\nmin-accuracy = 0.5\npromote = false\nworkers = 2'
    )
    Path("project/train.toml").write_text(config)
    flags = ["--epochs", "4", "--test", "new.csv", "--scheduler", "tcp://127.0.0.1:1"]
    settings = run_settings(
        Settings, _parser().parse_args(["train", "--config", "project/train.toml", *flags])
    )
    assert (settings.source, settings.test) == (str(tmp_path / "project/rows.csv"), str(tmp_path / "new.csv"))
    assert (settings.epochs, settings.min_accuracy, settings.promote, settings.workers) == (
        4,
        0.5,
        False,
        None,
    )
