"""A request's parameters. One that is unknown, repeated or empty is refused: ignoring it would answer
another question than the one that was asked."""

import re
import time
from urllib.parse import unquote_plus

from dmfpeer.daemon.http.refusal import Refusal
from dmfpeer.pairs import parse_pairs
from dmfpeer.spelling import suggestion

DEFAULT_LIMIT = 10
# Nobody reads further down a ranking of candidates or relays.
MAX_CHOICES = 1000

_REPEATABLE = ("tag", "clients", "among")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"[0-9]{1,11}(?:\.[0-9]{1,20})?"
_SPAN = rf"({_NUMBER})([smhdw])"


def bad_parameter(message: str) -> Refusal:
    return Refusal(400, "bad_parameter", message)


class Query:
    __slots__ = ("lists", "values")

    def __init__(self, text: str, allowed: tuple[str, ...]) -> None:
        self.values: dict[str, str] = {}
        self.lists: dict[str, list[str]] = {}
        # parse_qsl would take a third of the time of a whole request.
        escaped = "%" in text or "+" in text
        for field in text.split("&"):
            if not field:
                continue
            name, _, value = field.partition("=")
            if escaped:
                name, value = unquote_plus(name), unquote_plus(value)
            if name not in allowed:
                hint = suggestion(name, allowed, f"it takes {', '.join(allowed) or 'none'}")
                raise Refusal(400, "unknown_parameter", f"this route has no parameter {name[:40]!r}; {hint}")
            if not value:
                raise bad_parameter(f"{name!r} is empty; give it a value, or leave it out")
            if name in _REPEATABLE:
                self.lists.setdefault(name, []).append(value)
            elif name in self.values:
                raise bad_parameter(f"{name!r} is given twice")
            else:
                self.values[name] = value

    def required(self, name: str) -> str:
        if name not in self.values:
            raise bad_parameter(f"{name!r} is required")
        return self.values[name]

    def limit(self, default: int, most: int) -> int:
        return self.number("limit", default, most)

    def number(self, name: str, default: int, most: int) -> int:
        text = self.values.get(name)
        if text is None:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
            raise bad_parameter(f"{name!r} must be a whole number from 1 to {most}")
        return int(text)

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        """The first choice is the default."""
        value = self.values.get(name, choices[0])
        if value not in choices:
            raise bad_parameter(f"{name!r} must be one of {', '.join(choices)}")
        return value

    def moment(self, name: str, default: str) -> float:
        """In Unix seconds, given as those or as a time ago, such as 1h30m."""
        text = self.values.get(name, default)
        if re.fullmatch(_NUMBER, text):
            return float(text)
        if not re.fullmatch(f"(?:{_SPAN}){{1,5}}", text):
            raise bad_parameter(
                f"{name!r} must be a duration such as 90s, 30m, 12h or 7d, or Unix seconds, not {text[:40]!r}"
            )
        return time.time() - sum(float(count) * _UNIT_S[unit] for count, unit in re.findall(_SPAN, text))

    def tags(self) -> dict[str, str]:
        try:
            return parse_pairs(self.lists.get("tag", ()))
        except ValueError as error:
            raise bad_parameter(f"the tag {error}") from None
