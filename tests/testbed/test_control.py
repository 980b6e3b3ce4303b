import select
import threading
import uuid

import pytest

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import control


@pytest.fixture
def ending():
    """The name of a testbed that ends with a request still unread."""
    name = uuid.uuid4().hex
    listener = control.listen(name)

    def end():
        select.select([listener], [], [], 60)
        listener.close()

    threading.Thread(target=end).start()
    return name


def test_stopping_a_testbed_that_is_already_ending_succeeds(ending):
    assert control.request(ending, "stop") is None


def test_any_other_request_to_it_fails_with_the_reason(ending):
    with pytest.raises(DmfpeerError, match="ended without replying"):
        control.request(ending, "report")
