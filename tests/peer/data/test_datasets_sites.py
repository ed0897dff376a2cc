"""Private folders: the classes that they may hold, and the one preprocessing that they share."""

import numpy as np
import pytest
from PIL import Image
from sample_arrays import X, Y
from sample_pictures import labels_are_right

from peer.data.images import RELEASED
from protocol.errors import InputError


@pytest.fixture
def scans(tmp_path):
    def write(site, *values, hot=False):
        for k, value in enumerate(values):
            (folder := tmp_path / site / f"c{k}").mkdir(parents=True)
            scan = np.full((32, 32), value, np.uint16)
            Image.fromarray(scan).save(folder / "0.png")
            scan[-1, -1] = 65535 if hot else value
            Image.fromarray(scan).save(folder / "1.png")

    return write


def greys(samples):
    return sorted(set(samples.inputs[:, 0, 0, 0].tolist()))


@pytest.mark.parametrize(("folder", "whole"), [("sneakers", True), ("sneakers", False), ("sandal", False)])
def test_an_unplanned_class_is_refused_unless_it_is_left_out(each, fill, folder, whole):
    fill("a/bag", f"a/{folder}")
    with pytest.raises(InputError, match=f"a has .*'{folder}'.*nearest is 'sneaker'"):
        each("a", classes=["bag", "sneaker"], whole=whole)
    (data,) = each("a", classes=["bag", "sneaker"], whole=whole, skip_other_classes=True)
    assert folder in dict(data.warnings)["classes_left_out"]


def test_classes_select_among_visible_folders(each, fill):
    fill("a/class_1", "a/shirt", "a/t-shirt", "b/class_2", "b/t-shirt")
    a, b = each("a", "b", classes=["class_1", "shirt", "hat"])
    assert (len(a.train), len(b.train)) == (8, 0)
    assert "class_2, t-shirt" in dict(b.warnings)["classes_left_out"]
    assert "hat" in dict(b.warnings)["untrained_classes"]


def test_two_spellings_without_a_plan_give_a_warning(each, fill):
    fill("a/bag", "a/sneaker", "b/bag", "b/sneakers")
    assert "'sneaker' and 'sneakers'" in dict(each("a", "b")[0].warnings)["doubtful_classes"]


@pytest.mark.parametrize("classes", [(), ("cat", "dog")])
def test_a_lone_folder_is_a_wrapper_or_a_class(each, fill, classes):
    fill("a/cat", "a/dog", "b/export/cat", "c/dog/2023", "c/dog/2024")
    sites = each("a", "b", "c", classes=classes)
    assert [data.classes for data in sites] == [("cat", "dog")] * 3
    assert all(map(labels_are_right, sites))


def test_one_range_for_all_sites_that_the_test_set_does_not_change(each, scans):
    scans("a", 100, 200)
    scans("b", 200, 4095)
    scans("exam", 200, 60000)
    a, b = each("a", "b", test="exam")
    assert (greys(a.train), greys(b.train), greys(a.test)) == ([6, 12], [12, 255], [12, 255])
    assert a.preprocessing == b.preprocessing
    assert "exam" in dict(a.warnings)["clipped_values"]


def test_hot_pixels_do_not_darken_the_rest(each, scans):
    scans("a", 1000, 4095, hot=True)
    (data,) = each("a")
    assert (greys(data.train), list(dict(data.warnings))) == ([62, 255], ["clipped_values"])


def test_across_machines_no_sites_values_set_the_range(each, scans):
    scans("a", 200, 4095)
    scans("b", 200, 65535)
    with pytest.raises(InputError, match=r"data\.range"):
        each("a", whole=False)
    assert greys(each("b", whole=False)[0].train) == [1, 255]
    for site in "ab":
        assert greys(each(site, whole=False, value_range=(0, 4095))[0].train) == [12, 255]


def test_sites_on_different_scales_are_refused_but_a_released_run_resumes(each, tmp_path):
    np.savez(tmp_path / "a.npz", x=X / 255, y=Y)
    np.savez(tmp_path / "b.npz", x=X / 1, y=Y)
    with pytest.raises(InputError, match="one scale"):
        each("a.npz", "b.npz")
    a, b = each("a.npz", "b.npz", preprocessing=RELEASED)
    assert np.array_equal(a.train.inputs, b.train.inputs)


def test_a_site_may_keep_its_labels_in_a_table(each, fill, tmp_path):
    fill("a/scans", count=2)
    (tmp_path / "a/list.csv").write_text("file,kind\n0.png,dog\n1.png,Cat\n")
    assert each("a", classes=["cat", "dog"], whole=False)[0].train.labels.tolist() == [1, 0]
