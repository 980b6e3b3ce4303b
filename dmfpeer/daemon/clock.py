"""The time that the core is given."""

import time
from functools import partial

# Unlike the monotonic clock, this one runs on through a suspend, after which all that is held is that old.
now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
