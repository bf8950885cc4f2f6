import os
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentbn as lb
from latentbn.inputs.images import read_images
from latentbn.storage import csv_text

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
INK = np.zeros((8, 8), bool)
INK[2:5, 2:6] = True


def read(path, shape=(8, 8, 1), resize=False):
    return np.asarray(read_images(path, shape, resize).stored)


def grey(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), value).save(path)


@needs_links
def test_linked_folders_and_files_are_read_under_their_own_names(tmp_path):
    grey(tmp_path / "images/cat/a.png", 1)
    grey(tmp_path / "elsewhere/b.png", 2)
    (tmp_path / "images/dog").symlink_to("../elsewhere")
    (tmp_path / "images/cat/c.png").symlink_to(tmp_path / "elsewhere/b.png")
    (tmp_path / "images/.hidden").symlink_to("nowhere")
    inputs = read_images(tmp_path / "images", (8, 8, 1), False)
    assert inputs.names == ["cat/a.png", "cat/c.png", "dog/b.png"]
    assert inputs.stored[:, 0, 0, 0].tolist() == [1, 2, 2]


@needs_links
@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("b.png", "gone.png", r"b\.png is a broken link to gone\.png"),
        ("dog", "../unmounted", "dog is a broken link"),
        ("self", "self", "self is a broken link"),
        ("here", ".", "here links to a folder that holds it"),
        ("up", "../..", "up links to a folder that holds it"),
    ],
)
def test_a_broken_link_or_a_loop_is_named(tmp_path, name, target, message):
    grey(tmp_path / "images/cat/a.png", 1)
    (tmp_path / "images/cat" / name).symlink_to(target)
    with pytest.raises(lb.InputError, match=message):
        read(tmp_path / "images")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(0, 255), (90, 255), (255, 0)])
def test_ink_on_transparency_stands_out(tmp_path, ink, background, mode, channels):
    if mode == "P":
        image = Image.fromarray(INK.astype("uint8")).convert("P")
        image.putpalette([ink] * 6)
        image.info["transparency"] = 0
    else:
        pixels = np.dstack([np.full((8, 8), ink)] * (len(mode) - 1) + [255 * INK])
        image = Image.fromarray(pixels.astype("uint8"))
    image.save(tmp_path / "a.png")
    with pytest.warns(lb.LatentbnWarning, match=r"transparency, such as a\.png"):
        found = read(tmp_path, (8, 8, channels))
    np.testing.assert_array_equal(found[0, ..., -1], np.where(INK, ink, background))


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_alpha_is_kept_for_a_model_that_takes_it_and_ignored_if_opaque(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 4), dtype="uint8")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, (8, 8, 4))[0], pixels)
    pixels[..., 3] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, (8, 8, 3))[0], pixels[..., :3])


def test_jpeg_and_palette_images(tmp_path):
    Image.new("RGB", (8, 8), (200, 100, 50)).save(tmp_path / "a.JPG")
    Image.new("RGB", (8, 8), (204, 102, 51)).convert("P").save(tmp_path / "b.png")
    expected = [[200, 100, 50], [204, 102, 51]]
    np.testing.assert_allclose(read(tmp_path, (8, 8, 3))[:, 4, 4], expected, atol=2)


def test_16_bit_images_keep_their_values_but_do_not_mix_with_8_bit(tmp_path):
    Image.fromarray(np.full((8, 8), 40_000, "uint16")).save(tmp_path / "deep.png")
    assert read(tmp_path, (4, 4, 3), resize=True)[0, 0, 0].tolist() == [40_000] * 3
    assert read(tmp_path, (8, 8, 4))[0, 0, 0].tolist() == [40_000] * 3 + [65_535]
    grey(tmp_path / "a.png", 156)
    with pytest.raises(lb.InputError, match=r"deep\.png has values up to 65,535.*a\.png up to 255"):
        read(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf_8_can_be_written_down(tmp_path):
    odd = tmp_path / os.fsdecode(b"\xff/caf\xe9.png")
    grey(odd, 1)
    grey(tmp_path / "café.png", 2)
    names = read_images(tmp_path, (8, 8, 1), False).names
    written = csv_text(pd.DataFrame({"input": names})).encode("utf-8")
    assert written.decode("utf-8").split() == ["input", "café.png", r"\xff/caf\xe9.png"]
    odd.write_bytes(b"")
    with pytest.raises(lb.InputError, match=r"caf\\xe9\.png") as refusal:
        read(tmp_path)
    assert str(refusal.value).isprintable()
