"""Reading a file that an operator wrote."""

import os
import select
import time
from pathlib import Path

from dmfpeer.errors import InputError

# Hundreds of times a real file. With these two limits, no device or pipe can be read for ever.
MAX_FILE_BYTES = 1 << 20
READ_DEADLINE_S = 5.0


def read_text(path: Path, what: str) -> str:
    data, deadline, ready = b"", time.monotonic() + READ_DEADLINE_S, select.poll()
    try:
        with open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            ready.register(file, select.POLLIN)
            while ready.poll(max(deadline - time.monotonic(), 0) * 1000):
                if not (chunk := os.read(file.fileno(), MAX_FILE_BYTES)):
                    return data.decode("utf-8-sig")
                if len(data := data + chunk) > MAX_FILE_BYTES:
                    raise InputError(f"the {what} {path} is over {MAX_FILE_BYTES >> 20} MiB; name another")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path!s:.300}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the {what} {path} is not UTF-8 text; save it as UTF-8") from None
    raise InputError(f"the {what} {path} did not end within {READ_DEADLINE_S:g} s; name a regular file")
