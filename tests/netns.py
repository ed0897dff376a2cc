"""Network namespaces as hosts, for the tests that can have them."""

import pytest

from experiments.namespaces import UnavailableError, network_of


@pytest.fixture
def network(tmp_path):
    """Three hosts."""
    try:
        with network_of(3, tmp_path / "network") as hosts:
            yield hosts
    except UnavailableError as error:
        pytest.skip(str(error))
