"""Condensation as its callers see it: sizes, the audit, repeatability and bad input."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from condense import RECIPES, Recipe, condense, unpack
from condense.audit import OwnSamples, audit
from condense.groups import split
from condense.resize import resize

CPU = torch.device("cpu")
both = pytest.mark.parametrize(
    "recipe", [replace(r, iterations=3) for r in RECIPES.values()], ids=list(RECIPES)
)


def pictures(count, shape=(1, 8, 8), seed=0):
    """Smooth random pictures that vary in few ways, as real ones do."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 1, 3, 3), dtype=np.uint8)
    return resize(coarse, shape[1:]).repeat(shape[0], axis=1)


def one_class(images):
    return images, np.zeros(len(images), np.int64)


def distances(first, second):
    return np.array([np.sqrt(((second - image.astype(float)) ** 2).mean((1, 2, 3))) for image in first])


@pytest.mark.parametrize(
    ("samples", "tiles", "safe", "paper"),
    [(1, 1, 0, 10), (29, 1, 0, 10), (30, 1, 3, 10), (140, 1, 10, 10), (5000, 1, 50, 50), (140, 2, 14, 40)],
)
def test_size_rule(samples, tiles, safe, paper):
    assert Recipe().count(samples, tiles) == safe
    assert Recipe(size_rule="paper").count(samples, tiles) == paper


@both
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 33, 45), (1, 9, 70), (3, 224, 224)])
def test_any_shape_stays_within_the_byte_budget(recipe, shape):
    made = condense(*one_class(pictures(40, shape)), recipe)
    assert len(made.labels) + made.withheld == 4
    assert made.packed.dtype == np.uint8 and made.labels.dtype == np.int64
    assert 0 < made.packed.nbytes <= 10 * np.prod(shape)
    assert made.images.shape[1:] == shape


def test_tiles_fill_the_budget_and_no_more():
    made = condense(*one_class(pictures(600, (3, 32, 32))), Recipe(iterations=1))
    assert made.packed.shape[1:] == (3, 16, 16)
    assert len(made.labels) + made.withheld == 40


@both
def test_shared_images_keep_their_distance(recipe):
    images, labels = pictures(200), np.arange(200) % 2 * 7
    made = condense(images, labels, recipe)
    assert set(made.labels) == {0, 7}
    apart = distances(made.images, images).min(1)
    assert made.nearest == pytest.approx(apart.min(), abs=0.01)
    for label in (0, 7):
        real = distances(images[labels == label], images[labels == label])
        assert apart[made.labels == label].min() >= real[real > 0].min() - 0.01


@both
@pytest.mark.parametrize("size_rule", ["safe", "paper"])
def test_a_lone_sample_is_not_shared_and_shapes_nothing_that_is(recipe, size_rule):
    images, labels = pictures(101), np.array([0] * 100 + [1])
    recipe = replace(recipe, size_rule=size_rule)
    made = condense(images, labels, recipe)
    assert set(made.labels) == {0}
    if size_rule == "safe":
        assert np.array_equal(made.packed, condense(images[:100], labels[:100], recipe).packed)


@both
@pytest.mark.parametrize("noise", [0, 2, 5])
def test_copies_of_a_few_samples_share_nothing(recipe, noise):
    copies = np.repeat(pictures(3, (1, 16, 16)), 40, axis=0)
    noisy = np.random.default_rng(0).normal(copies, noise).clip(0, 255).astype(np.uint8)
    made = condense(*one_class(noisy), recipe)
    assert len(made.labels) == 0 and made.nearest is None


@both
def test_nearly_constant_images_share_nothing(recipe):
    made = condense(*one_class(pictures(100) // 64 + 100), recipe)
    assert (len(made.labels), made.withheld) == (0, 10)


def test_audit_finds_copies_noisy_copies_and_shrunken_copies():
    rng = np.random.default_rng(0)
    # Fine grain that shrinking removes, so that at full size a shrunken copy is far from its original.
    grain = np.indices((32, 32)).sum(0) % 2 * 120
    images = (pictures(61, (3, 32, 32)) // 2 + grain).astype(np.uint8)
    labels = np.array([0] * 60 + [1])
    shard = OwnSamples(images, labels, {0: np.arange(60), 1: np.array([60])})
    noisy = rng.normal(images[1], 12).clip(0, 255).astype(np.uint8)
    stranger = pictures(1, (3, 32, 32), seed=1)[0]
    offered = np.stack([images[0], noisy, images[60], stranger])
    for packed in (offered, resize(offered, (16, 16))):
        withhold, distance = audit(packed, np.zeros(4, np.int64), shard, CPU)
        assert withhold.tolist() == [True, True, True, False]
    assert distance[0] > 50


def test_groups_are_equal_disjoint_and_alike():
    kinds = np.arange(103) % 2
    images = (pictures(103) // 8 + 200 * kinds[:, None, None, None]).astype(np.uint8)
    groups = split(images, 10, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(103))
    assert {len(rows) for rows in groups} == {10, 11}
    assert sum(len(set(kinds[rows])) == 1 for rows in groups) >= 7


@both
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_seed_alone_decides_the_bytes(recipe, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    images, labels = pictures(200, (3, 32, 32)), np.arange(200) % 2
    state = torch.get_rng_state()
    first, again, other = (condense(images, labels, recipe, seed=s, device=device) for s in (1, 1, 2))
    assert len(first.labels) and np.array_equal(first.packed, again.packed)
    assert not np.array_equal(first.packed, other.packed)
    assert torch.equal(state, torch.get_rng_state())


def test_the_control_shares_real_images():
    images, labels = one_class(pictures(100))
    made = condense(images, labels, Recipe(source="real"))
    assert (len(made.labels), made.withheld, made.nearest) == (10, 0, 0)
    assert not distances(made.images, images).min(1).any()


@pytest.mark.filterwarnings("error")
def test_read_only_memory_maps_and_empty_shards(tmp_path):
    images, labels = one_class(pictures(50, (3, 32, 32)))
    np.save(tmp_path / "images.npy", images)
    mapped, recipe = np.load(tmp_path / "images.npy", mmap_mode="r"), Recipe(iterations=2)
    assert np.array_equal(condense(mapped, labels, recipe).packed, condense(images, labels, recipe).packed)
    empty = condense(mapped[:0], labels[:0])
    assert empty.images.shape == (0, 3, 32, 32) and empty.nearest is None


def test_unpack_is_bicubic():
    packed = pictures(3, (3, 8, 12))
    expected = torch.nn.functional.interpolate(torch.tensor(packed).float(), (16, 24), mode="bicubic")
    gap = unpack(packed, (16, 24)) - expected.clamp(0, 255).numpy()
    assert np.abs(gap[..., 3:-3, 3:-3]).max() < 0.51


@pytest.mark.parametrize(
    "setting",
    [
        {"iterations": -1},
        {"iterations": 1.5},
        {"lr": 0},
        {"lr": float("nan")},
        {"tiles": 0},
        {"size_rule": "big"},
        {"source": "raw"},
        {"embedders": ("vgg",)},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=rf"\n{next(iter(setting))}\n"):
        Recipe(**setting)


def test_bad_input_is_named():
    images, labels = one_class(pictures(5))
    with pytest.raises(ValueError, match="images must be uint8"):
        condense(images / 255, labels)
    with pytest.raises(ValueError, match="labels must be 5 integers"):
        condense(images, labels[:4])
    with pytest.raises(ValueError, match="tiles=4"):
        condense(images, labels, Recipe(tiles=4))


def test_the_library_stands_alone():
    code = "import sys, condense; print(*{'peer', 'protocol', 'torchvision', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
