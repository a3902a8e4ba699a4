"""Numbers as people write them, and the scale that a score is on."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.records import Entry, Options, Sheet, shown

_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")
_ABSENT = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}


@dataclass(frozen=True)
class Number:
    """A decimal, so that 62.1% becomes 0.621 exactly and the digits given are known."""

    digits: Decimal
    percent: bool


def parse(value: Any, label: object, *, can_reach_thousands: bool = False) -> Number | None:
    """None for an empty cell, a null or NaN."""
    text = str(value).casefold().strip().replace("\N{FULLWIDTH PERCENT SIGN}", "%")
    if text in _ABSENT:
        return None
    if can_reach_thousands and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise WamprobeError(
            f"{label} is {shown(value)}, where the comma may mark thousands or decimals: "
            f"write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    with suppress(InvalidOperation, ValueError):
        if math.isfinite(digits := Decimal(text.strip("%").replace(",", "."))):
            return Number(digits, "%" in text)
    raise WamprobeError(f"{label} is {shown(value)}, which is not a number")


def plain(value: Any, label: object) -> float | None:
    """A count or a length."""
    number = parse(value, label, can_reach_thousands=True)
    if number is not None and (number.percent or not 0 <= number.digits < 10**15):
        raise WamprobeError(f"{label} is {shown(value)}, but must be a plain number from 0 up")
    return None if number is None else float(number.digits)


def full_marks(given: list[tuple[Entry, Number]], sheet: Sheet, options: Options, notes: list[str]) -> list[int]:
    """For each score, what it is out of: 1 or 100."""
    bare = [(entry, number) for entry, number in given if not (entry.percent or number.percent)]
    for entry, number in given:
        if not 0 <= number.digits <= 100:
            raise WamprobeError(
                f"{entry} is {number.digits}, out of range on either scale: "
                "0 to 1 (--scale fraction) or 0 to 100 (--scale percent)"
            )
    by_evaluator = bool(sheet.episodes) or any(names.key(e.name) in names.TOTALS for e in sheet.entries)
    scale = options.scale
    if scale and by_evaluator and not any(_is_over_one(*pair) for pair in bare):
        if bare:
            notes.append(f"{sheet.source} is an evaluator's file with fixed scales; --scale was not applied.")
        scale = None
    if scale is None:
        _require_evident_scale(bare, sheet, by_evaluator)
    elif scale == "percent" and "scale" in options.shared and _could_be_fractions(bare):
        raise WamprobeError(
            f"{sheet.source} holds no score above 1, so the --scale percent given for all results may not be "
            "meant for it: give --scale once for each result, in order"
        )
    if scale is None and len(bare) < len(given) and _could_be_fractions(bare):
        notes.append(f"{sheet.source} marks only some scores as percent; the others were read as 0 to 1.")

    tops = []
    for entry, number in given:
        out_of_100 = scale == "percent" if scale else names.key(entry.name) in names.OUT_OF_100
        tops.append(100 if out_of_100 or entry.percent or number.percent else 1)
        if number.digits > tops[-1]:
            raise WamprobeError(
                f"{entry} is {number.digits}, outside 0 to 1: pass --scale percent if all the file's scores are "
                "out of 100, or else put a percent sign after those that are"
            )
    return tops


def _is_over_one(entry: Entry, number: Number) -> bool:
    return number.digits > 1 and names.key(entry.name) not in names.OUT_OF_100


def _could_be_fractions(bare: list[tuple[Entry, Number]]) -> bool:
    return 0 < max((number.digits for _, number in bare), default=0) <= 1


def _require_evident_scale(bare: list[tuple[Entry, Number]], sheet: Sheet, by_evaluator: bool) -> None:
    choice = "pass --scale percent or --scale fraction"
    if names.says_percent(sheet.title) and _could_be_fractions(bare):
        raise WamprobeError(f"{sheet.source} speaks of percent in its title but has no score above 1: {choice}")
    upstream = [pair for pair in bare if names.key(pair[0].name) in names.OUT_OF_100]
    if not by_evaluator and not sheet.has_summary and _could_be_fractions(upstream):
        entry, number = max(upstream, key=lambda pair: pair[1].digits)
        raise WamprobeError(
            f"{entry} is {number.digits}, which may be out of 100, as World-in-World writes it, or out of 1: {choice}"
        )
