"""Reading data sets."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

from glowpy import UsageError
from glowpy.data import ImageOptions, Samples
from glowpy.graph import Symbol, TensorType
from tests.sample_models import normal

N, LENGTH = Symbol("n").dim, Symbol("length").dim
X = normal(7, 2, 3)


def typed(*shape, dtype=np.float32):
    return TensorType(np.dtype(dtype), shape)


def read(source, size=3, types=None, **options):
    return list(Samples(source, types or {"x": typed(N, 2, 3)}, **options).batches(size))


def joined(batches, name="x"):
    return np.concatenate([batch.inputs[name] for batch in batches])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("stored", [X, X.astype(">f4"), X.astype("f8"), np.asfortranarray(X)])
def test_an_npz_comes_in_order_with_a_short_last_batch(save, stored):
    save("d.npz", x=stored, classes=np.arange(7), notes=np.array([{}], object))
    batches = read("d.npz", labels="classes")
    assert [batch.labels.tolist() for batch in batches] == [[0, 1, 2], [3, 4, 5], [6]]
    assert joined(batches).dtype == np.float32
    np.testing.assert_array_equal(joined(batches), X)
    assert str(batches[1].places[2]) == "row 5 of d.npz"
    np.testing.assert_array_equal(batches[-1].padded(3)["x"], X[[6, 6, 6]])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_takes_little_memory(save):
    save("d.npz", x=np.zeros((2000, 4000), np.float32))
    tracemalloc.start()
    count = sum(map(len, Samples("d.npz", {"x": typed(N, 4000)}).batches(8)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < 2_000_000  # of 32 MB


def test_a_folder_mixes_samples_and_batches_in_natural_order(tmp_path):
    np.save("set/2.npy", X[0])
    np.savez("set/10.npz", X[1:5])
    (tmp_path / "set/more").mkdir()
    np.save("set/more/1.npy", X[5:])
    (tmp_path / "set/more/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/._2.npy").write_bytes(b"a resource fork")
    (tmp_path / "set/notes.txt").write_text("not a sample")
    batches = read("set")
    assert list(map(len, batches)) == [3, 3, 1]
    np.testing.assert_array_equal(joined(batches), X)
    assert list(map(str, batches[0].places[:2])) == ["set/2.npy", "row 0 of set/10.npz"]


def test_a_batch_ends_where_the_shape_changes():
    items = [np.ones(length, np.int32) for length in (4, 4, 5, 4)]
    batches = read(items, types={"x": typed(N, LENGTH, dtype=np.int64)})
    assert [batch.inputs["x"].shape for batch in batches] == [(2, 4), (1, 5), (1, 4)]


def test_inputs_with_no_common_batch_are_whole_runs():
    types = {"x": typed(2, 3), "rate": typed(dtype=np.int64)}
    stacked = read({"x": X, "rate": np.arange(7)}, types=types)
    single = read([{"x": x, "rate": rate} for rate, x in enumerate(X)], types=types)
    for batches in stacked, single:
        assert [batch.inputs["rate"].tolist() for batch in batches] == list(range(7))
        np.testing.assert_array_equal([batch.padded(2)["x"] for batch in batches], X)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "b": X}, "no array for the input 'ids'; it holds 'x', 'b'"),
        ({"x": X, "ids": np.arange(6)}, "same number of samples"),
        ({"x": X[:, 0], "ids": np.arange(7)}, r"'x' have the shape \[7, 3\]"),
        ({"x": X.astype("u1"), "ids": np.arange(7)}, "'x' are uint8, but the model takes float32"),
        ({"x": X, "ids": np.arange(7) * 100}, "'ids' do not fit in int8"),
        ({"x": X.astype(object), "ids": np.arange(7)}, "is not a whole .npy or .npz file of"),
        ({"x": X[:0], "ids": np.arange(0)}, "is empty"),
    ],
)
def test_arrays_that_do_not_fit_are_named(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(UsageError, match=f"d.npz.*{message}"):
        read("d.npz", types={"x": typed(N, 2, 3), "ids": typed(N, dtype=np.int8)})


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_file_is_named_or_read(tmp_path, save):
    with (tmp_path / "whole").open("wb") as file:
        save(file, X)
    whole, refusals = (tmp_path / "whole").read_bytes(), 0
    cuts = [whole[:end] for end in range(0, len(whole), 7)]
    flips = [whole[:at] + bytes([whole[at] ^ 0x5B]) + whole[at + 1 :] for at in range(len(whole))]
    for contents in cuts + flips:
        (tmp_path / "d.npz").write_bytes(contents)
        try:
            read("d.npz")
        except UsageError as error:
            assert "d.npz" in str(error)
            refusals += 1
    assert refusals > len(cuts)


def test_a_missing_or_empty_source_is_named():
    with pytest.raises(UsageError, match="cannot read absent: No such file"):
        read("absent")
    with pytest.raises(UsageError, match="set is empty"):
        read("set")


PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)


def image_as(type, **options):
    (batch,) = read("set", types={"x": type}, image_options=ImageOptions(**options))
    return batch.inputs["x"][0]


def test_images_are_cropped_normalised_and_laid_out():
    Image.fromarray(PIXELS).save("set/a.PNG")
    centre, mean, std = PIXELS[:, 2:10], (0.1, 0.2, 0.3), (1, 2, 4)
    planes = image_as(typed(N, 3, 8, 8), mean=mean, std=std)
    np.testing.assert_allclose(planes.transpose(1, 2, 0), (centre / 255 - mean) / std, atol=1e-6)
    caffe = image_as(typed(N, 8, 8, 3), mean=(104, 117, 123), pixel_max=255, channel_order="bgr")
    np.testing.assert_allclose(caffe, centre[..., ::-1] - np.float32([104, 117, 123]), atol=1e-4)
    np.testing.assert_array_equal(image_as(typed(N, LENGTH, N, 3, dtype=np.uint8)), PIXELS)
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    np.testing.assert_array_equal(image_as(typed(1, 8, 12, dtype=np.uint8)), grey)


@pytest.mark.parametrize(
    ("resize", "size", "top", "left"), [(4, (6, 4), 1, 2), ((6, 2), (2, 6), 2, 0)]
)
def test_images_are_resized_before_the_crop(resize, size, top, left):
    Image.fromarray(PIXELS).save("set/a.png")
    resized = np.asarray(Image.fromarray(PIXELS).resize(size, Image.Resampling.BILINEAR))
    result = image_as(typed(N, 2, 2, 3, dtype=np.uint8), resize=resize)
    np.testing.assert_array_equal(result, resized[top : top + 2, left : left + 2])


def test_images_as_cameras_and_scanners_save_them():
    raw = typed(N, 8, 12, 3, dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown, it is turned clockwise.
    Image.fromarray(np.rot90(PIXELS)).save("set/a.png", exif=exif)
    np.testing.assert_array_equal(image_as(raw), PIXELS)
    Image.fromarray(PIXELS).convert("RGBA").save("set/a.png")
    np.testing.assert_array_equal(image_as(raw), PIXELS)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("set/a.png")
    np.testing.assert_array_equal(image_as(raw), PIXELS[..., [0, 0, 0]])


def test_subfolders_are_classes_and_a_bad_image_is_named_after_the_good_ones(tmp_path):
    for name in "cat/1.jpg", "dog/1.jpg", "dog/2.jpg":
        (tmp_path / "set" / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PIXELS).save(f"set/{name}")
    (tmp_path / "set/dog/3.jpg").write_bytes((tmp_path / "set/dog/2.jpg").read_bytes()[:-40])
    batches = Samples("set", {"x": typed(N, 3, 4, 4)}, labels="folders").batches(3)
    assert next(batches).labels.tolist() == [0, 1, 1]
    with pytest.raises(UsageError, match=r"cannot read the image set/dog/3\.jpg"):
        next(batches)


@pytest.mark.parametrize(
    ("type", "options", "message"),
    [
        (typed(N, 10), {}, "cannot hold an image"),
        (typed(N, 3, 8, 8), {"layout": "nhwc"}, "cannot hold an image as nhwc"),
        (typed(N, 3, 8, 8), {"resize": 4}, "too small to crop to 8x8"),
        (typed(N, 3, 8, 8), {"crop": 4}, "crop"),
        (typed(N, 1, 8, 8), {"mean": (1, 2, 3)}, "mean takes one finite number for"),
        (typed(N, 3, 8, 8), {"std": 0}, "std cannot be 0"),
        (typed(N, 3, 8, 8, dtype=np.uint8), {"mean": 0.5}, "takes uint8 pixels"),
    ],
)
def test_image_options_that_do_not_fit_are_named(type, options, message):
    Image.fromarray(PIXELS).save("set/a.png")
    with pytest.raises(UsageError, match=message):
        image_as(type, **options)


def test_a_pattern_names_files_and_the_samples_before_a_bad_one_still_come(tmp_path):
    for name in "a1", "a2", "b":
        np.save(tmp_path / f"{name}.npy", np.ones((3, 2), np.float32))
    (tmp_path / "a10.npy").write_text("damaged")
    types = {"x": TensorType(np.dtype("float32"), (4, 2))}
    batches = Samples(tmp_path / "a*.npy", types).batches(4)
    assert [len(next(batches)), len(next(batches))] == [4, 2]
    with pytest.raises(UsageError, match=r"a10\.npy"):
        next(batches)
