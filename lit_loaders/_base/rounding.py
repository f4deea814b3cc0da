"""Division and rounding of whole numbers. Unlike `math.ceil`, these are exact at any size."""


def divide_up(dividend: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    """The smallest multiple of `multiple` that is at least `value`."""
    return divide_up(value, multiple) * multiple
