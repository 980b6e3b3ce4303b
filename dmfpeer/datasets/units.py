"""The units that latency files come in."""

import re

MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}

_SPELLINGS = {
    "ns": "ns nsec nanos nanosecond nanoseconds",
    "us": "us usec μs μsec micros microsecond microseconds",
    "ms": "ms msec millis millisecond milliseconds",
    "s": "s sec secs second seconds",
}
UNIT_WORDS = {word: unit for unit, spellings in _SPELLINGS.items() for word in spellings.split()}
_STATISTIC = re.compile(r"median|avg|average|mean|min|max|p\d+")


def words(label: str) -> list[str]:
    """The lower-case words of a label such as `avgRtt_ms` or `RTT (ms)`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def unit_in(label: str) -> str | None:
    """The unit that a label ends in, if any, or that only a statistic follows."""
    found = [word for word in words(label) if not _STATISTIC.fullmatch(word)]
    return UNIT_WORDS.get(found[-1]) if found else None
