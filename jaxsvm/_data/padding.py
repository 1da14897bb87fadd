"""The sizes to which arrays are padded, so that few programs are compiled."""

import math


def padded_width(width: int, widths: tuple[int, ...]) -> int:
    """Return the first of some rising widths that is enough, or else the width itself."""
    return next((one for one in widths if one >= width), width)


def rounded_up(size: int, steps: int = 4, least_unit: int = 1) -> int:
    """Round a size up to one of `steps` values in its octave, so that like sizes share code."""
    unit = max(least_unit, 2 ** int(math.log2(max(size, 1))) // steps)
    return -(-size // unit) * unit
