"""The testbed's defaults and limits, importable without numpy."""

DEFAULT_HOSTS = 36
DEFAULT_JITTER = 0.02  # of each direction's delay: a few milliseconds on a path across an ocean
MAX_HOSTS = 250  # each is a process of its own, and netem needs a queue for each pair
MAX_RTT_MS = 120_000  # the slowest in published matrices is 90 s; more is a mistake of unit
