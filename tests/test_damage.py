"""A damaged cache file is noticed and made again, and the mirror keeps what is in use."""

import os
import random
import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from support.data import tickets, write_csv
from support.runs import release_stores, weights_of

from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.formats.writing import write_batches
from chunkwise.pipeline.kinds.batches import in_batches
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json
from chunkwise.pipeline.store.claims import Claim
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.store.pruning import prune

DAMAGES = ["truncated", "zeroed", "flipped"]
CONTENT = b"text,label\n" * 1000


def spoiled(content, how, seed=0):
    if how == "flipped":
        at = random.Random(seed).randrange(len(content))
        return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
    return content[: len(content) // 2] if how == "truncated" else bytes(len(content))


def damage(path, how, seed=0):
    """As a failing disk would, this leaves the time of the last change as it was."""
    before, content = path.stat(), spoiled(path.read_bytes(), how, seed)
    path.unlink()  # A fixture's file may be a hard link.
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def make(store, made):
    def write(folder):
        made.append(folder)
        cached.write_bytes(f"{folder}/file", CONTENT)

    return store.make("rows", "0" * 32, object, write)


@pytest.fixture
def remote():
    return f"memory://{uuid.uuid4().hex}"


def test_any_one_damaged_file_gives_the_same_weights(home, tmp_path):
    source = write_csv(tmp_path / "rows.csv", tickets(100))
    Path("vectors.txt").write_text("parcel 1 2\nrefund 2 1\npassword 0 1\n")
    settings = {"vectors": str(tmp_path / "vectors.txt"), "chunks": 1, "epochs": 1}
    expected = weights_of(source, **settings)
    release_stores()
    sound = Path(shutil.copytree(home / "work", tmp_path / "sound"))
    stored = [path.relative_to(sound) for path in sound.rglob("[!.]*") if path.is_file()]
    kinds = ["runs", "snapshots", "vectors", "rows", "features", "trained"]
    assert {path.parts[0] for path in stored} == set(kinds)
    for number, path in enumerate(sorted(stored)):
        work = Path(shutil.copytree(sound, tmp_path / f"work-{number}"))
        kind = path.parts[0]
        for later in kinds[kinds.index(kind) + 1 :]:  # Otherwise the file would not be read.
            shutil.rmtree(work / later)
        damage(work / path, DAMAGES[number % 3], number)
        assert weights_of(source, work_dir=work, **settings) == expected, path
        assert len(list((work / kind).iterdir())) > len(list((sound / kind).iterdir())), path


def test_a_damaged_encoder_and_damaged_embeddings_give_the_same_weights(encoder, home, tmp_path, logged):
    source = write_csv(tmp_path / "rows.csv", tickets(40))
    settings = {"encoder": encoder.name, "effort": "fast", "epochs": 1}
    expected = weights_of(source, **settings)
    for kind in ("features", "trained"):
        shutil.rmtree(home / "work" / kind)
    [part] = home.glob("work/embeddings/*/part-0.*")
    damage(part, "flipped")
    assert weights_of(source, **settings) == expected
    assert f"{part} is damaged" in logged.text
    damage(Path(encoder.url), "flipped")
    with pytest.raises(TransientError, match="missing or damaged"):
        encoder.content()


def test_a_file_that_is_damaged_during_a_run_never_reaches_a_kernel(source, home):
    weights_of(source)
    block = next(home.glob("work/features/*/train-*"))
    assert len(map_arrays(str(block))["labels"])
    with block.open("r+b") as file:
        file.seek(block.stat().st_size // 2)
        file.write(b"\xff" * 8)
    with pytest.raises(TransientError, match="Run the command again"):
        map_arrays(str(block))


def test_no_flipped_bit_changes_a_sealed_record():
    claim = Claim("tickets", 1.5, ["rows/abc"], 0, "host", 7)
    content, refused = to_sealed_json(claim), 0
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert from_sealed_json(bytes(flipped), Claim) == claim
        except ValueError:
            refused += 1
    assert refused > 7 * len(content)


def test_pruning_waits_while_a_damaged_claim_may_be_live(home):
    output = make(Store(claimant="live"), [])
    [claim] = home.glob("work/runs/*")
    damage(claim, "zeroed")
    prune(Store().root)
    assert Path(output.url("file")).exists()
    os.utime(claim, (0, 0))
    prune(Store().root)
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_s3_shows_damage_without_a_download(s3, home):
    store, made = Store("s3://bucket/work"), []
    output = make(store, made)
    assert (make(store, made), list(home.glob("mirror/*"))) == (output, [])
    for name in ("file", ".file.crc32"):
        s3.pipe(output.url(name), spoiled(s3.cat(output.url(name)), "flipped"))
        output = make(store, made)
    assert (len(made), cached.read_bytes(output.url("file"))) == (3, CONTENT)


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_copy_is_fetched_again_and_a_damaged_original_is_made_again(remote, home, how):
    store, made = Store(remote), []
    url = make(store, made).url("file")
    damage(cached.local_path(url), how)
    assert (cached.read_bytes(url), len(made)) == (CONTENT, 1)
    shutil.rmtree(home / "mirror")
    fsspec.filesystem("memory").pipe(url, spoiled(CONTENT, how))
    assert (cached.read_bytes(make(store, made).url("file")), len(made)) == (CONTENT, 2)


def test_the_mirror_is_bounded_but_keeps_what_is_in_use(remote, home, monkeypatch):
    monkeypatch.setenv("CHUNKWISE_MIRROR_GB", str(2500 / 1e9))
    for number in range(8):
        cached.write_bytes(f"{remote}/{number}", bytes([number]) * 1000)
    in_use = cached.local_path(f"{remote}/0")
    for number in range(1, 8):
        assert cached.read_bytes(f"{remote}/{number}") == bytes([number]) * 1000
    assert len(list(home.glob("mirror/[!.]*"))) == 4  # two that fit, the newest, and the one in use
    prune(remote, everything=True)
    assert in_use.read_bytes() == bytes(1000)
    del in_use
    prune(remote, everything=True)
    assert not list((home / "mirror").iterdir())


@pytest.mark.parametrize("name", ["content", "bookmark"])
@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_part_of_a_download_is_not_resumed(web, home, name, how):
    url, web.faults, web.has_ranges = web.serve("/rows.csv", CONTENT), ["drop"], True
    with pytest.raises(TransientError):
        take_snapshot(url, Store())
    damage(next(home.glob(f"partial/*/{name}")), how)
    assert (take_snapshot(url, Store()).local().path.read_bytes(), web.statuses) == (CONTENT, [200, 200])


def test_an_output_is_on_the_disk_before_it_has_its_name_and_the_cache_does_not_wait(tmp_path, monkeypatch):
    output, forced = tmp_path / "out.csv", []
    monkeypatch.setattr(os, "fsync", lambda file: forced.append((os.fstat(file).st_ino, output.exists())))
    make(Store(claimant="tickets"), [])
    write_batches(in_batches(iter([(1, {"text": "a"}, 1)]), "rows"), str(output))
    assert forced == [(output.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
