import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentbn as lb

PIXELS = np.random.default_rng(0).integers(256, size=(12, 9, 11), dtype="uint8")
SHAPE = (9, 11, 1)


def read(path, shape=SHAPE, **options):
    return lb.load_inputs(path, shape, **options).take(slice(None))


def write_images(folder):
    for number, image in enumerate(PIXELS):
        (folder / "ab"[number >= 11]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(
            folder / "ab"[number >= 11] / f"{number}.{'PNG' if number % 2 else 'png'}"
        )
    return folder


def test_every_kind_of_file_gives_the_same_inputs(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    np.savez(tmp_path / "x.npz", y=np.arange(12), pictures=PIXELS)
    table = pd.DataFrame(PIXELS.reshape(12, -1))
    table.to_csv(tmp_path / "bare.csv", index=False, header=False)
    table.add_prefix("p").to_csv(tmp_path / "named.csv", sep=";", index=False, encoding="utf-16")
    folder = write_images(tmp_path / "images")
    (folder / ".DS_Store").write_text("", encoding="utf-8")
    (folder / "a" / "._0.png").write_text("", encoding="utf-8")
    for name in ("x.npy", "x.npz", "bare.csv", "named.csv", "images"):
        found = read(tmp_path / name, scale=1 / 255)
        np.testing.assert_array_equal(found, PIXELS[..., None].astype("float32") / 255)
    assert isinstance(lb.load_inputs(tmp_path / "x.npy").rows, np.memmap)
    assert lb.load_inputs(folder).name(11) == "b/11.PNG"


def test_wrong_size_or_cut_image_is_named(tmp_path):
    folder = write_images(tmp_path)
    Image.new("L", (20, 20), 7).save(folder / "b" / "large.png")
    with pytest.raises(lb.InputError, match=r"large\.png is 20 x 20.*resize=True"):
        read(folder)
    assert (read(folder, resize=True)[-1] == 7).all()
    (folder / "a" / "0.png").write_bytes((folder / "a" / "0.png").read_bytes()[:80])
    with pytest.raises(lb.InputError, match=r"0\.png"):
        read(folder)


def test_ambiguous_archive_names_its_keys(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=PIXELS, x_test=PIXELS[:2])
    with pytest.raises(lb.InputError, match=r"x_train, x_test.*d\.npz:x_train"):
        read(tmp_path / "d.npz")
    assert len(read(f"{tmp_path}/d.npz:x_test")) == 2


@pytest.mark.parametrize("part", ["_test", "Test"])
def test_labels_in_an_archive_follow_the_key_of_the_inputs(tmp_path, part):
    np.savez(tmp_path / "d.npz", **{f"x{part}": PIXELS[:2], f"y{part}": [7, 3], "y_train": [0, 1]})
    assert lb.load_inputs(f"{tmp_path}/d.npz:x{part}").labels.tolist() == [7, 3]


def test_pickles_and_object_arrays_are_never_opened(tmp_path):
    objects = np.array([{}, []], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", x=objects)
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(PIXELS))
    for name in ("a.npy", "b.npz", "c.pkl"):
        with pytest.raises(lb.InputError, match="run code"):
            read(tmp_path / name)


@pytest.mark.parametrize("name", ["cut.npy", "cut.npz"])
@pytest.mark.parametrize("length", [0, 50, 700])
def test_truncated_file_is_named(tmp_path, name, length):
    (np.save if name.endswith("y") else np.savez)(tmp_path / name, PIXELS)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    with pytest.raises(lb.InputError, match=name):
        read(tmp_path / name)


def test_table_loses_its_id_and_label_and_is_matched_by_name(tmp_path):
    (tmp_path / "t.csv").write_text("id;b;a;Label\n7;0,5;1,5;1\n9;2,5;3,5;0\n", encoding="utf-8")
    with pytest.warns(lb.LatentbnWarning, match="looks like"):
        assert read(tmp_path / "t.csv", (2,)).tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert read(tmp_path / "t.csv", (2,), columns=["a", "b"]).tolist() == [[1.5, 0.5], [3.5, 2.5]]
    with pytest.raises(lb.InputError, match="no column 'c'"):
        read(tmp_path / "t.csv", (2,), columns=["a", "c"])


def test_table_of_the_wrong_width_names_the_remedy(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,kind\n0.5,1.5,1\n2.5,3.5,0\n", encoding="utf-8")
    with pytest.raises(lb.InputError, match=r"3 feature columns.*ignore="):
        read(tmp_path / "t.csv", (2,))
    assert read(tmp_path / "t.csv", (2,), ignore=["kind"]).shape == (2, 2)
