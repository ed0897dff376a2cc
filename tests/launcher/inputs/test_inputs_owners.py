import numpy as np
import pytest

from launcher.inputs.owners import read_owners
from protocol.errors import InputError

OWNERS = [2, 0, 0, 1]


@pytest.fixture
def read(tmp_path):
    def read(content, names=None):
        path = tmp_path / ("owners.txt" if isinstance(content, str) else "owners.npy")
        path.write_text(content) if isinstance(content, str) else np.save(path, content)
        return read_owners(path, 3, names).tolist()

    return read


@pytest.mark.parametrize("name", ["mnist-owners.npy", "cifar10-owners.npy"])
def test_the_reference_files(shared, name):
    path = shared / "scenarios" / name
    assert np.array_equal(read_owners(path, 16, None), np.load(path))


@pytest.mark.parametrize(
    "content",
    [
        np.array(OWNERS, np.uint8),
        np.array(OWNERS, float)[:, None],
        "[2, 0, 0, 1]",
        '{"0": [1, 2], "1": [3], "2": [0]}',
        "2\n0\n0\n1\n",
        "2, 0, 0, 1\n",
        "2.000e+00\n0.000e+00\n0.000e+00\n1.000e+00\n",
        "Who has what\n\nOwner\n2\n0\n\n0\n1\n",
        ",0\n0,2\n1,0\n2,0\n3,1\n",
        "4 1\n1 2\n2 0\n3 0\n",
        "Client ID;Label;Sample\n1;cat;3\n2;dog;0\n0;cat;1\n0;cat;2\n",
        "label,owner\n7,2\n7,0\n3,0\n1,1\n",
    ],
)
def test_ordinary_forms(read, content):
    assert read(content) == OWNERS


def test_peers_are_called_as_in_the_topology(read):
    assert read("C\na\na\nb\n", "abc") == read(np.array(list("caab")), "abc") == OWNERS
    assert read("[3, 1, 1, 2]", "123") == OWNERS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0\n1\n99\n", "sample 2: node 99 is not among the 3 nodes"),
        (np.array([0, -1]), "sample 1: node -1"),
        (np.array([0, 0.5]), "sample 1: node 0.5"),
        (np.array([0, {}], object), "pickled objects are not read"),
        (np.zeros((4, 3), int), r"shape \(4, 3\)"),
        ("[]", "no samples"),
        ("[0, true]", "sample 1"),
        ("0,1\n1,1\n1,2\n", "sample 1 is given twice"),
        ("sample,owner\n0,1\n2,1\n", "sample 1 has no owner"),
        ("sample,owner\n0,1\n1,\n", "line 3"),
        ("0,1,2\n1,1,0\n", "column named owner"),
    ],
)
def test_bad_files_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_cut_off_array(tmp_path):
    path = tmp_path / "owners.npy"
    np.save(path, np.zeros(100, int))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="not a whole"):
        read_owners(path, 3, None)
