"""A table of image files gives the rows that a folder for each label would."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support.forms import summary, table, workbook, write
from support.images import stripes, write_images
from support.runs import DEFAULTS, rows_of, train

from chunkwise.pipeline import InputError
from chunkwise.pipeline.features.encoders import catalog

ROWS = stripes(30)


def write_list(name, folder, cell="{}.png", header=("image", "label"), rows=ROWS, **dialect):
    """The images go into one folder, under their numbers."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, (pixels, _) in enumerate(rows):
        Image.fromarray(pixels).save(f"{folder}/{number}.png")
    cells = [(cell.format(number), label)[: len(header)] for number, (_, label) in enumerate(rows)]
    write(name, table(cells, header, **dialect))


@pytest.fixture
def clean():
    return summary(write_images("clean", ROWS))["fingerprint"]


@pytest.mark.parametrize(
    ("folder", "cell"),
    [
        ("set", "{}.png"),
        ("set/photos", "photos/{}.png"),
        ("set/photos", "{}.png"),
        ("set/photos", ".\\photos\\{}.png"),
        ("set/photos", "set/photos/{}.png"),
        ("set/a/b", "HERE/set/a/b/{}.png"),
    ],
)
def test_the_table_its_folder_and_an_archive_give_the_same_rows(clean, folder, cell):
    write_list("set/rows.csv", folder, cell.replace("HERE", str(Path.cwd())), ("File", "kind"), delimiter=";")
    for source in ("set/rows.csv", "set", shutil.make_archive("packed", "zip", "set")):
        found = summary(source)
        assert (found["fingerprint"], found["warnings"]) == (clean, summary("clean")["warnings"])


def test_a_contest_trains_on_the_listed_images_alone(clean):
    unlabelled = stripes(9, seed=1)
    write_list("contest/train.csv", "contest/train", "{}", ("id", "stripe"))
    write_list("contest/test.csv", "contest/test", "{}", ("id",), unlabelled)
    write_list("contest/sample_submission.csv", "contest/test", "{}", ("id", "stripe"), unlabelled)
    assert rows_of(Path("contest").absolute()).fingerprint == clean
    assert "9 images" in summary("contest")["warnings"][0]

    write_list("contest/test.csv", "contest/test", "{}", ("id", "stripe"), unlabelled)
    assert summary("contest")["split"]["test"] == 9


@pytest.mark.parametrize("ending", ["png", "txt"])
def test_train_and_test_are_never_labels(ending):
    for number, (pixels, _) in enumerate(ROWS):
        write(path := f"set/{('train', 'test')[number % 2]}/{number}.{ending}", f"{number}")
        if ending == "png":
            Image.fromarray(pixels).save(path)
    with pytest.raises(InputError, match="for each label"):
        summary("set")


def test_a_run_learns_the_images_and_sees_a_changed_one(registry, run):
    write_list("rows.csv", "photos", rows=stripes(90))
    first = train(Path("rows.csv").absolute(), epochs=2, width=8)
    assert list(first["labels"]) == ["across", "down", "none"]
    answers = map(json.loads, run("predict", "tickets/1", "rows.csv", "--json").splitlines())
    assert [each["file"] for each in answers] == [f"{number}.png" for number in range(90)]
    Image.fromarray(stripes(1, seed=5)[0][0]).save("photos/0.png")
    assert train(Path("rows.csv").absolute(), epochs=2, width=8)["fingerprint"] != first["fingerprint"]


def test_the_defaults_learn_the_images_with_their_encoder(registry, hub_cache, hub_folder):
    hub_folder(catalog.IMAGES, "model.safetensors")
    write_list("rows.csv", "photos", rows=stripes(90))
    result = train(Path("rows.csv").absolute(), **DEFAULTS)
    assert (result["outcome"], result["encoder"]) == ("promoted", catalog.IMAGES.name)
    assert list(result["labels"]) == ["across", "down", "none"]


def test_label_folders_and_a_table_must_agree(clean):
    paths = [f"{label}/{number}.png" for number, (_, label) in enumerate(ROWS)]
    labels = [label for _, label in ROWS]
    write("clean/codes.csv", table(zip(paths, map(len, labels), strict=True), ("file", "pixels")))
    write("clean/notes.json", "{")
    write(
        "clean/labels.csv",
        table([*zip(paths, labels, strict=True), ("down/gone.png", "down")], ("file", "label")),
    )
    assert summary("clean")["fingerprint"] == clean

    write("clean/labels.csv", table(zip(paths, ["down", *labels[1:]], strict=True), ("file", "label")))
    with pytest.raises(InputError, match=r"0\.png lies in the folder 'across'.*'down'"):
        summary("clean")
    for found in (summary("clean/labels.csv"), summary("clean", label_column="label")):
        assert found["labels"] == {"across": 9, "down": 11, "none": 10}

    write("clean/labels.csv", table([(path, n % 2) for n, path in enumerate(paths)], ("file", "category")))
    with pytest.raises(InputError, match="--label-column"):
        summary("clean")


def test_a_tables_other_columns_can_group_its_images():
    write_list("set/rows.csv", "set/photos", rows=stripes(90))
    rows = [(f"{n}.png", label, n // 9) for n, (_, label) in enumerate(stripes(90))]
    write("set/rows.csv", table(rows, ("image", "label", "patient")))
    index = rows_of(Path("set").absolute(), group="patient").index()
    assert len(set(zip(index["groups"], index["sides"] == 2, strict=True))) == 10


def test_a_missing_or_doubtful_image_is_named():
    write_list("set/rows.csv", "set/a")
    Path("set/a/7.png").rename("7.png")
    with pytest.raises(InputError, match=r"line 9: there is no image '7\.png'"):
        summary("set/rows.csv")
    write_list("set/rows.csv", "set/b")
    with pytest.raises(InputError, match=r"line 2: '0\.png' fits both"):
        summary("set")


def test_names_of_files_are_learned_as_text_only_when_asked_for(web):
    write_list("rows.csv", "photos", f"{Path.cwd()}/photos/{{}}.png")
    write("rows.xlsx", workbook(rows=[("scan", "label"), *((f"{n}.pdf", n % 2) for n in range(30))]))
    # A table from elsewhere must not make us read this machine's files.
    for source in (web.serve("/rows.csv", Path("rows.csv").read_bytes()), "rows.xlsx"):
        with pytest.raises(InputError, match="has names of files in the column"):
            summary(source)
    assert summary("rows.csv", text_column="image")["columns"]["text"] == "image"


def test_a_table_of_texts_stays_one_though_it_names_images():
    write_list("rows.csv", "photos")
    rows = [(f"this is message {n}", f"photos/{n}.png", n % 2) for n in range(30)]
    assert summary("rows.csv", table(rows, ("text", "photo", "label")))["columns"]["text"] == "text"
    assert summary(".", text_column="text")["columns"]["text"] == "text"
