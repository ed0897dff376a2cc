"""Private sets: one sample moves each release by 1 at most, and reaches the result in no other way."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from condense.private import Budget, private_moments, private_pictures, private_vectors

NOISE = 0.6  # of ε = 8


class Curator:
    """Notes each exact sum. Given an `earlier` curator, it repeats that one's answers."""

    def __init__(self, noise=NOISE, earlier=None):
        self.budget = Budget(self.release, noise)
        self.asked, self.answers, self.earlier = [], [], earlier
        self.generator = torch.Generator().manual_seed(0)

    def release(self, name, sums, share):
        noise = torch.randn(sums.shape, generator=self.generator) * self.budget.noise / share**0.5
        self.answers.append(self.earlier.answers[len(self.answers)] if self.earlier else sums + noise)
        self.asked.append((name, share, sums.clone()))
        return self.answers[-1].clone()


def blobs(count, shape=(6,), classes=3, seed=0):
    random, centres = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(classes, *shape))
    labels = random.integers(classes, size=count)
    return (centres[labels] + 0.7 * random.normal(size=(count, *shape))).astype("f4"), labels


def stripes(count, shape=(1, 12, 12), seed=0):
    """Class 0 is striped across and class 1 down, at any phase, so that their means are alike."""
    random = np.random.default_rng(seed)
    labels, (down, across) = random.integers(2, size=count), np.indices(shape[1:])
    places = np.where(labels[:, None, None], across, down) + random.uniform(0, 100, (count, 1, 1))
    return (128 + 90 * np.sin(places)[:, None] + random.uniform(-20, 20, (count, *shape))).astype(
        "u1"
    ), labels


def with_numbers(inputs, _):
    return inputs, (inputs.reshape(len(inputs), -1)[:, :2] @ [[1, 0], [2, -1]]).astype("f4")


def moments(*arguments):
    return [part.numpy() for part in vars(private_moments(*arguments)).values()]


def pictures(*arguments):
    return private_pictures(*arguments, steps=2)


CASES = {
    "rows in groups": (private_vectors, blobs(900), [300, 310, 0]),
    "rows with numbers": (private_vectors, with_numbers(*blobs(400)), [400]),
    "wide arrays": (private_vectors, blobs(40, (3, 350)), [12, 15, 11]),
    "a class that the shard lacks": (private_vectors, blobs(50), [20, 20, 20, 9]),
    "an empty shard": (private_vectors, blobs(0), [7, 0, 0]),
    "moments": (moments, blobs(200), [60, 70, 70]),
    "moments with numbers": (moments, with_numbers(*blobs(200)), [200]),
    "grey pictures": (pictures, stripes(1000), [500, 500, 8]),
    "colour pictures": (pictures, stripes(60, (3, 40, 9)), [30, 0]),
}


@pytest.mark.parametrize("case", CASES)
def test_one_sample_moves_each_release_by_one_at_most_and_the_result_only_through_them(case):
    make, (inputs, labels), counts = CASES[case]
    first = Curator()
    made = make(inputs, labels, np.array(counts), first.budget)
    assert 0.9 < sum(share for _, share, _ in first.asked) <= 1 + 1e-9
    if inputs.dtype == np.uint8:
        extremes = [255, 255 * (np.indices(inputs.shape[1:]).sum(0) % 2)]
    else:
        extremes = [-3e38, np.nan, 50] if inputs[0:1].size < 100 else [50]
    largest = 0
    for extreme in extremes:
        second = Curator(earlier=first)
        label = 0 if labels.dtype.kind == "i" else extreme
        more = np.insert(inputs, len(inputs) // 2, extreme, 0), np.insert(labels, len(labels) // 2, label, 0)
        again = make(*more, np.array(counts), second.budget)
        for (name, share, sums), (*terms, moved) in zip(first.asked, second.asked, strict=True):
            assert [name, share] == terms and sums.shape == moved.shape
            assert (moved - sums).norm() <= 1 + 1e-4, name
            largest = max(largest, (moved - sums).norm())
        assert all(np.array_equal(*pair) for pair in zip(made, again, strict=True))
    assert largest > 0.999  # the added sample was read


@pytest.mark.parametrize("make", [private_vectors, moments, pictures])
def test_nothing_is_spent_or_made_where_no_count_stands_out(make):
    curator, (inputs, labels) = Curator(), stripes(5) if make is pictures else blobs(5)
    assert not any(map(len, make(inputs, labels, np.zeros(3, int), curator.budget)))
    assert not curator.asked


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (500, 3000)])
def test_a_set_teaches_the_classes_in_any_units(scale, offset):
    (inputs, labels), (test, truth) = blobs(900), blobs(500, seed=1)
    made, classes = private_vectors(inputs * scale + offset, labels, np.bincount(labels), Curator().budget)
    best = LogisticRegression().fit(inputs, labels).score(test, truth)
    assert LogisticRegression().fit((made - offset) / scale, classes).score(test, truth) > best - 0.03


def test_groups_keep_a_shape_that_no_gaussian_has():
    inputs = np.random.default_rng(0).uniform(-2, 2, (6000, 2)).astype("f4")
    labels = (np.linalg.norm(inputs, axis=1) > 1.6).astype(int)
    made = private_vectors(inputs, labels, np.bincount(labels), Curator().budget, standardized=True)
    assert (np.linalg.norm(made[0][made[1] == 1], axis=1) < 1).mean() < 0.01  # the ring's hole stays empty
    assert KNeighborsClassifier(25).fit(*made).score(inputs, labels) > 0.95


def test_a_set_teaches_numbers():
    inputs, numbers = with_numbers(*blobs(600))
    made = private_vectors(inputs, 1000 * numbers, np.array([600]), Curator().budget)
    assert LinearRegression().fit(*made).score(inputs, 1000 * numbers) > 0.95


def test_moments_approach_the_exact_ones_as_the_noise_falls():
    inputs, labels = blobs(3000)
    made = private_moments(inputs, labels, np.bincount(labels), Curator(0.01).budget)
    means = np.stack([inputs[labels == label].mean(0) for label in range(3)])
    assert made.means.numpy() == pytest.approx(means, abs=0.005)
    assert (made.scatter.T @ made.scatter / 3000).numpy() == pytest.approx(
        np.cov((inputs - means[labels]).T), abs=0.005
    )


def test_pictures_keep_their_texture():
    images, labels = stripes(600)
    made, classes = private_pictures(images, labels, np.bincount(labels), Curator().budget)
    down, across = (np.abs(np.diff(made.astype(int), axis=axis)).mean((1, 2, 3)) for axis in (2, 3))
    assert ((across > down) == classes).mean() > 0.95


def test_of_a_huge_class_each_picture_is_read_or_not_whatever_the_others_are(monkeypatch):
    monkeypatch.setattr("condense.private.pictures.MAX_READ", 50)
    images, labels = stripes(200)
    first, moves = Curator(), []
    private_pictures(images, labels, np.array([100, 100]), first.budget, steps=0)
    for row in range(8):
        second, rest = Curator(earlier=first), (np.delete(images, row, 0), np.delete(labels, row))
        private_pictures(*rest, np.array([100, 100]), second.budget, steps=0)
        moves.append(
            max((one[2] - other[2]).norm() for one, other in zip(first.asked, second.asked, strict=True))
        )
    assert min(moves) < 1e-4 and 0.5 < max(moves) <= 1 + 1e-4


@pytest.mark.parametrize(
    ("labels", "counts", "complaint"),
    [([0, 3], [5, 5], "from 0 to 1"), ([0, 1], [5, -1], "at least 0"), ([0], [5, 5], "one for each label")],
)
def test_bad_input_is_named(labels, counts, complaint):
    with pytest.raises(ValueError, match=complaint):
        private_vectors(np.zeros((2, 3)), np.array(labels), np.array(counts), Curator().budget)
