"""Log lines on standard error: one line an event, and never a flood."""

import logging
import os
import time
from dataclasses import dataclass

from dmfpeer.recent import Recent
from dmfpeer.terminal import printable

# Lines of one kind a minute: enough to see a fault's pattern, few enough to leave on for a year.
BURST_LINES = 5
WINDOW_S = 60.0
_MAX_KINDS = 256
_SYSLOG_PRIORITY = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


@dataclass
class _Window:
    opened: float
    lines: int = 0


class RateLimit(logging.Filter):
    """Passes BURST_LINES lines from each logging call a window; the next to pass says how many did not.

    A call may ask for another number, with `extra={"burst_lines": ...}`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._windows: Recent[tuple[str, int], _Window] = Recent(_MAX_KINDS)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno in (logging.DEBUG, logging.CRITICAL):
            return True
        kind, now = (record.pathname, record.lineno), time.monotonic()
        window, burst = self._windows.get(kind), getattr(record, "burst_lines", BURST_LINES)
        if window is None or now - window.opened >= WINDOW_S:
            if window and window.lines > burst:
                record.msg = f"{record.msg} ({window.lines - burst} similar lines were left out)"
            window = self._windows[kind] = _Window(now)
        window.lines += 1
        return window.lines <= burst


class _Formatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__(datefmt="%Y-%m-%dT%H:%M:%S%z")
        self._journal = journal

    def formatMessage(self, record: logging.LogRecord) -> str:
        text = printable(record.message)
        if self._journal:  # which keeps the time itself, and reads the level from this prefix
            return f"<{_SYSLOG_PRIORITY.get(record.levelno, 2)}>{text}"
        return f"{self.formatTime(record, self.datefmt)} {record.levelname.lower()} {text}"


def configure_logging(level: str) -> None:
    stream = os.fstat(2)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"))
    handler.addFilter(RateLimit())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("dmfpeer").setLevel(level.upper())
