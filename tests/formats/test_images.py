import base64
import hashlib
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from support.forms import summary, write
from support.images import idx_files, stripes, write_images
from support.runs import rows_of, train

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.data.fetch import names
from chunkwise.pipeline.kinds.image import as_picture, pixels_of
from chunkwise.pipeline.kinds.packed import Inputs

ROWS = stripes(90)


def stored_pixels(source, shape):
    rows = rows_of(source)
    return (
        pixels_of(rows.part(0)[0], shape),
        [rows.labels[label] for label in rows.index()["labels"]],
        rows.counts,
    )


def test_mnist_by_name_is_four_idx_files(web, monkeypatch):
    files = idx_files(t10k=ROWS[:20], train=ROWS[20:])
    mirrors = {
        name: [names.Mirror(web.serve(f"/{name}", file), hashlib.sha256(file).hexdigest())]
        for name, file in files.items()
    }
    assert mirrors.keys() == names.NAMED_FOLDERS["mnist"].keys()
    monkeypatch.setitem(names.NAMED_FOLDERS, "mnist", mirrors)
    pixels, labels, counts = stored_pixels("mnist", (1, 12, 12))
    np.testing.assert_array_equal(pixels[:, 0], [each for each, _ in ROWS])
    assert (labels, counts.test) == (list("012" * 30), 20)


def test_cifars_binary_format():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 3, 32, 32), np.uint8)
    records = [bytes([number % 2]) + image.tobytes() for number, image in enumerate(pixels)]
    write("set/batches/data_batch_1.bin", b"".join(records[:50]))
    write("set/batches/test_batch.bin", b"".join(records[50:]))
    write("set/batches/batches.meta.txt", "cat\ndog\n\n")
    archive = shutil.make_archive("cifar", "gztar", "set")
    found, labels, counts = stored_pixels(archive, (3, 32, 32))
    np.testing.assert_array_equal(found, pixels)
    assert (labels, counts.test) == (["cat", "dog"] * 30, 10)
    write("set/batches/test_batch.bin", records[0][:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin is damaged or cut short"):
        summary("set")


def test_idx_files_that_do_not_fit_are_refused():
    for name, content in idx_files(train=ROWS).items():
        write(f"set/{name}", content)
    with pytest.raises(InputError, match="Give the folder that holds both"):
        summary("set/train-images-idx3-ubyte.gz")
    write("set/train-labels-idx1-ubyte.gz", idx_files(train=ROWS[:80])["train-labels-idx1-ubyte.gz"])
    with pytest.raises(InputError, match=r"90 images, but .* has 80 labels"):
        summary("set")


def saved(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def test_every_colour_mode_size_and_rotation_gives_the_same_picture():
    pixels = np.full((16, 16), 255, np.uint8)
    pixels[:8] = 0
    grey, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    clear = Image.merge("RGBA", [Image.new("L", (16, 16))] * 3 + [Image.fromarray(255 - pixels)])
    files = [saved(grey.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB")]
    files += [
        saved(clear),
        saved(Image.fromarray(pixels.astype(np.uint16) * 257)),
        saved(grey.convert("CMYK"), "JPEG"),
    ]
    files += [saved(grey.resize((640, 200), 0), "JPEG"), saved(grey.rotate(90), "JPEG", exif=turned)]
    assert (
        np.abs(pixels_of(Inputs.of(files), (3, 16, 16)) - pixels.astype(float)).mean(axis=(1, 2, 3)).max() < 6
    )


def test_a_damaged_image_is_named_and_other_files_are_reported():
    write_images("images", ROWS)
    write("images/down/notes.psd", "8BPS")
    assert "images/down/notes.psd" in summary("images")["warnings"][0]
    write("images/down/cut.png", Path("images/down/1.png").read_bytes()[:90])
    with pytest.raises(InputError, match=r"images/down/cut\.png cannot be read"):
        summary("images")


def test_predict_and_evaluate_take_image_files(registry, source, capsys):
    import mlflow.pyfunc

    result = train(write_images("images", stripes(300)), width=8, batch_size=8, epochs=3)
    write_images("new", stripes(6, seed=1, side=40))

    def printed(*arguments):
        assert main([*arguments, "--json"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    assert printed("evaluate", "tickets", "new")[0]["accuracy"] == result["test"]["accuracy"] == 1
    assert [(each["file"], each["label"]) for each in printed("predict", "tickets", "new/down")] == [
        ("1.png", "down"),
        ("4.png", "down"),
    ]
    files = ("new/none/2.png", "new/across/0.png")
    assert [each["label"] for each in printed("predict", "tickets", *files)] == ["none", "across"]
    path = Path("new/down/1.png")
    assert (
        load_model("tickets").predict([path, str(path), path.read_bytes(), Image.open(path)]) == ["down"] * 4
    )
    pyfunc = mlflow.pyfunc.load_model(str(registry.fetch(registry.aliased("tickets"), "model")))
    assert pyfunc.predict([base64.b64encode(path.read_bytes()).decode()])["label"].tolist() == ["down"]
    assert main(["predict", "tickets", str(source)]) == 2
    assert "gives texts, where images are needed" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["webp", "bmp", "tiff", "gif", "avif", "heic"])
def test_each_format_of_images_gives_the_picture(ending):
    pillow_heif.register_heif_opener()
    for number in range(100):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (2 * number, 50, 200)).save(f"photos/{number % 2}/{number:02}.{ending}")
    pixels, labels, _ = stored_pixels("photos", (3, 1, 1))
    assert labels == ["0"] * 50 + ["1"] * 50
    assert np.allclose(pixels[:50, :, 0, 0], [(4 * at, 50, 200) for at in range(50)], atol=6)
    with pytest.raises(InputError, match="is an image"):
        summary(f"photos/0/00.{ending}")


def test_an_image_that_cannot_be_read_says_why(monkeypatch):
    Image.new("F", (8, 8), 0.5).save("floats.tif")
    with pytest.raises(InputError, match="not unsigned numbers"):
        as_picture("floats.tif")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        as_picture(b"\0\0\0\x18ftypheic")
