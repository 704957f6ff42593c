"""A region as it is written on the command line: what goes between NumPy's brackets."""

import argparse
import re

from gapless._region import Index, Region

_NUMBER = r"\s*([-+]?[0-9]+)?\s*"
_SLICE = re.compile(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")


def _index(text: str) -> Index:
    if found := _SLICE.fullmatch(text):
        return slice(*(None if number is None else int(number) for number in found.groups()))
    return ... if text.strip() == "..." else int(text)


def parse_region(text: str) -> Region:
    """For argparse's `type`. `gapless._region.select` then checks the region against a shape."""
    try:
        return tuple(map(_index, text.strip().removesuffix(",").split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a region such as 10:20,:,5") from None
