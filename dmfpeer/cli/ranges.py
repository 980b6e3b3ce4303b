"""A range for options that take a number."""

import math
from typing import Any

import click


class NumberRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):  # which passes every range
            self.fail("nan is not a number.", param, ctx)
        return number
