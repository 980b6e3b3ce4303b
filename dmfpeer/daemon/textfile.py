"""Reading a file that an operator wrote."""

from pathlib import Path

from dmfpeer.errors import InputError


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the {what} {path} is not UTF-8 text; save it as UTF-8") from None
