"""The Python client."""

import warnings

from dmfpeer.client import Client


def test_a_client_that_is_dropped_closes_its_connection(trio):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        assert Client(trio[0].api).status()["name"] == trio[0].name
    assert not caught
