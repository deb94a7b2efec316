"""A model folder that was edited, or whose arrays do not fit each other, is refused on loading."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from msgspec import structs
from support import release
from support.runs import candidate_of, new_run

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS
from chunkwise.pipeline.predict.classifier import UsedEncoder
from chunkwise.pipeline.predict.folder import description_json, read_description
from chunkwise.pipeline.predict.heads import head_arrays

RELEASED = Path(__file__).parents[1] / "release/be5241e"


def released(name):
    return Path(shutil.copytree(RELEASED / name, Path(name).absolute()))


def arrays_of(folder):
    return safetensors.numpy.load_file(folder / WEIGHTS)


def rewrite(folder, arrays, **changes):
    """Both checksums are right afterwards, as if a faulty program had written the folder."""
    description = read_description(folder / DESCRIPTION)
    description = structs.replace(description, weights_sha256=arrays_sha256(arrays), **changes)
    safetensors.numpy.save_file(arrays, folder / WEIGHTS)
    (folder / DESCRIPTION).write_bytes(description_json(description))


def mutants(name, array, random):
    yield array[None]
    yield array.astype(np.int16)
    for axis, length in enumerate(array.shape):
        for other in {0, 1, length - 1, length + int(random.integers(1, 9))} - {length, -1}:
            yield np.resize(array, (*array.shape[:axis], other, *array.shape[axis + 1 :]))
    is_index = name in ("field_places", "char_ngrams")
    for value in [np.nan] if array.dtype.kind == "f" else [-1, 2**30] if is_index else []:
        if array.size:
            changed = array.copy()
            changed.flat[random.integers(array.size)] = value
            yield changed


def assert_every_mutant_is_refused(folder, prefix=""):
    arrays, random = arrays_of(folder), np.random.default_rng(0)
    rewrite(folder, arrays)
    assert load_model(folder).labels
    for name in sorted(name for name in arrays if name.startswith(prefix)):
        others = {other: array for other, array in arrays.items() if other != name}
        for mutant in [{}, *({name: each} for each in mutants(name, arrays[name], random))]:
            rewrite(folder, others | mutant)
            with pytest.raises(InputError, match=r"is damaged: .*(array|needs)"):
                load_model(folder)


@pytest.mark.parametrize("name", release.EXPORTED)
def test_every_array_is_checked(name):
    assert_every_mutant_is_refused(released(name))


def test_every_array_of_a_model_of_indices_is_checked():
    Path("rows.libsvm").write_text("".join(f"{n % 3} {n % 3}:2.5 {3 + n % 5}:{n}\n" for n in range(60)))
    trained = candidate_of(new_run("rows.libsvm", epochs=1, chunks=1))
    assert_every_mutant_is_refused(Path(trained.folder), prefix="field_")


def test_a_head_must_fit_its_encoder(encoder):
    folder, digest = released("text"), encoder.content_key
    shutil.copy(encoder.url, folder)
    own, encoders = arrays_of(folder), (UsedEncoder(encoder.name, digest),)
    rewrite(folder, own | head_arrays(digest, np.zeros(384), np.zeros((384, 4))), encoders=encoders)
    assert load_model(folder).predict(["my parcel is lost"]) == ["delivery"]
    for centre, weights in ((1, (1, 4)), (384, (383, 4)), (384, (384, 5)), ((1, 384), (384, 4))):
        rewrite(folder, own | head_arrays(digest, np.zeros(centre), np.zeros(weights)))
        with pytest.raises(InputError, match="has the shape"):
            load_model(folder)


@pytest.mark.parametrize(
    ("name", "field", "change"),
    [
        ("clicks", "labels", lambda labels: labels[:1]),
        ("text", "labels", lambda labels: labels[:1] * 4),
        ("text", "temperature", lambda _: 0.0),
        ("clicks", "configuration", lambda old: old | {"hash_bits": 64}),
        ("clicks", "configuration", lambda old: old | {"hash_bits": 8}),
        ("clicks", "columns", lambda old: structs.replace(old, features="pairs")),
        ("clicks", "columns", lambda old: structs.replace(old, image="image")),
        ("lstm", "configuration", lambda old: old | {"sequence_length": 0}),
    ],
)
def test_a_description_must_fit_its_arrays(name, field, change):
    folder = released(name)
    old = getattr(read_description(folder / DESCRIPTION), field)
    rewrite(folder, arrays_of(folder), **{field: change(old)})
    with pytest.raises(InputError, match="is damaged"):
        load_model(folder)


def test_an_edit_of_the_description_is_refused_and_a_new_layout_is_not():
    folder = released("text")
    rewrite(folder, arrays_of(folder), temperature=2.0, labels=["à", "b", "c", "d"])
    path, expected = folder / DESCRIPTION, load_model(folder).description
    values = json.loads(path.read_bytes())
    laid_out = json.dumps(values | {"temperature": 2}, indent=4, sort_keys=True).replace("\n", "\r\n")
    path.write_text(laid_out, "utf-8-sig")
    assert load_model(folder).description == expected
    for edit in ({"labels": values["labels"][::-1]}, {"temperature": 3}, {"routing": None}, {"version": 2}):
        path.write_text(json.dumps(values | edit))
        with pytest.raises(InputError, match=r"model\.json is damaged or was edited"):
            load_model(folder)
