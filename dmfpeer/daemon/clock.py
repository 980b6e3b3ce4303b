"""The time that the core is given."""

import time
from functools import partial

# Unlike the monotonic clock, this one runs on through a suspend, after which all that is held is that old.
now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


class Calendar:
    """Turns the core's times into whole Unix seconds, alike each time until the system's clock is set."""

    # Two clocks are never read at the same instant. A smaller change of their difference may be just that.
    _STEP_S = 0.5

    def __init__(self) -> None:
        self._offset_s = time.time() - now()

    def unix(self, at: float) -> int:
        if abs((offset_s := time.time() - now()) - self._offset_s) > self._STEP_S:
            self._offset_s = offset_s
        return round(at + self._offset_s)
