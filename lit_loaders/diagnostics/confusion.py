"""A confusion matrix as a picture that can be read at any number of classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw

from lit_loaders.diagnostics.pictures import fitted, font

_MOST_CLASSES, _LONGEST_NAME, _MARGIN, _HEAD = 24, 190, 10, 56
_RIGHT, _WRONG = (31, 111, 178), (200, 60, 40)

Counts = Mapping[tuple[int, int], int]


def draw_confusion(counts: Counts, classes: Sequence[str], sizes: Sequence[int]) -> Image.Image:
    """`counts` goes by (true, predicted), and `sizes` has each class's number of samples.

    Of many classes, it shows those that are confused most, and a column for all the others.
    """
    shown = _shown_classes(counts, sizes)
    rows = [fitted(classes[number], _LONGEST_NAME) for number in shown]
    cells = [[counts.get((true, predicted), 0) for predicted in shown] for true in shown]
    totals = Counter[int]()
    for (true, _), count in counts.items():
        totals[true] += count
    others = [totals[true] - sum(row) for true, row in zip(shown, cells, strict=True)]
    columns = [*rows, "(any other)"] if any(others) else rows
    title = "Confusion matrix"
    if len(shown) < len(classes):
        title += f": the {len(shown)} of {len(classes):,} classes with the commonest mistakes"
    legend = "Rows are true classes, and columns predicted ones. Blue is right, and red is wrong."
    longest = round(max(map(font().getlength, columns)))
    side = max(30, 360 // len(columns), round(font().getlength(f"{max(totals.values(), default=0)}")) + 8)
    is_upright = longest + 8 <= side
    left, top = longest + 2 * _MARGIN, _HEAD + (16 if is_upright else longest) + _MARGIN
    width = max(left + side * len(columns), _MARGIN + font().getlength(legend), _MARGIN + font(16).getlength(title))
    picture = Image.new("RGB", (round(width) + _MARGIN, top + side * len(rows) + _MARGIN), "white")
    pen = ImageDraw.Draw(picture)
    pen.text((_MARGIN, _MARGIN), title, "black", font(16))
    pen.text((_MARGIN, _MARGIN + 22), legend, "dimgray", font())
    for column, name in enumerate(columns):
        _draw_heading(picture, name, (left + column * side + side // 2, top - 6), is_upright)
    for row, (true, name) in enumerate(zip(shown, rows, strict=True)):
        pen.text((left - 6, top + row * side + side // 2), name, "black", font(), "rm")
        for column, count in enumerate([*cells[row], others[row]][: len(columns)]):
            corner = left + column * side, top + row * side
            _draw_cell(pen, corner, side, count, count / max(1, sizes[true]), _RIGHT if row == column else _WRONG)
    return picture


def _shown_classes(counts: Counts, sizes: Sequence[int]) -> list[int]:
    """All of a few classes. Of many, those of the commonest mistakes come side by side, and then the largest."""
    if len(sizes) <= _MOST_CLASSES:
        return list(range(len(sizes)))
    pairs, involved = [pair for pair in counts if pair[0] != pair[1]], Counter[int]()
    for pair in pairs:
        involved.update(dict.fromkeys(pair, counts[pair]))
    # Among mistakes that are equally common, those of the class with the most mistakes come first.
    pairs.sort(key=lambda pair: (-counts[pair], *sorted(-involved[number] for number in pair), pair))
    largest = sorted((number for number, size in enumerate(sizes) if size), key=lambda number: -sizes[number])
    return list(dict.fromkeys([*(number for pair in pairs for number in pair), *largest]))[:_MOST_CLASSES]


def _draw_heading(picture: Image.Image, name: str, foot: tuple[int, int], is_upright: bool) -> None:
    text = Image.new("L", (round(font().getlength(name)) + 2, 18))
    ImageDraw.Draw(text).text((0, 9), name, 255, font(), "lm")
    text = text if is_upright else text.rotate(90, expand=True)
    picture.paste("black", (foot[0] - text.width // 2, foot[1] - text.height), text)


def _draw_cell(
    pen: ImageDraw.ImageDraw, corner: tuple[int, int], side: int, count: int, share: float, colour: tuple[int, ...]
) -> None:
    strength = 0.12 + 0.88 * min(share, 1) if count else 0  # even one sample shows
    fill = tuple(round(255 + (value - 255) * strength) for value in colour)
    pen.rectangle((*corner, corner[0] + side, corner[1] + side), fill, "gainsboro")
    if count:
        middle = corner[0] + side // 2, corner[1] + side // 2
        pen.text(middle, str(count), "white" if strength > 0.6 else "black", font(), "mm")
