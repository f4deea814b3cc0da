"""A confusion matrix as a picture that stays legible at any number of classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from lit_loaders.diagnostics.pictures import TITLE_FONT_SIZE, fitted, font

# The number of samples for each pair of (true class, predicted class).
Counts = Mapping[tuple[int, int], int]

_MAX_CLASSES = 24
_LEGEND = "Rows are true classes, and columns predicted ones. Blue is right, and red is wrong."
_BLUE = (31, 111, 178)
_RED = (200, 60, 40)
# How strongly a cell is coloured, from 0 to 1. The minimum makes even one sample visible.
_MIN_STRENGTH = 0.12
_WHITE_TEXT_STRENGTH = 0.6

# Lengths in pixels.
_MARGIN = 10
_LEGEND_TOP = 32
_HEADINGS_TOP = 56
_HEADING_HEIGHT = 16
_MAX_NAME_WIDTH = 190
_NAME_GAP = 6
_CELL_PADDING = 8
_MIN_CELL_SIDE = 30
_MIN_MATRIX_WIDTH = 360


class _Grid(NamedTuple):
    """The position of the matrix in the picture, in pixels. Headings are rotated if they are wider than a cell."""

    left: int
    top: int
    cell_side: int
    rotates_headings: bool

    def corner(self, row: int, column: int) -> tuple[int, int]:
        """The (x, y) of a cell's top left corner."""
        return self.left + column * self.cell_side, self.top + row * self.cell_side


def draw_confusion(counts: Counts, classes: Sequence[str], sizes: Sequence[int]) -> Image.Image:
    """Draws a confusion matrix. Of many classes, it shows the most confused ones, and one column for all others.

    Args:
        counts: The number of samples for each pair of (true class, predicted class).
        classes: The name of each class.
        sizes: The number of samples in each class.
    """
    shown = _shown_classes(counts, sizes)
    row_totals = Counter[int]()
    for (true_class, _), count in counts.items():
        row_totals[true_class] += count
    matrix = _matrix(counts, shown, row_totals)
    row_names = [fitted(classes[index], _MAX_NAME_WIDTH) for index in shown]
    column_names = list(row_names)
    if any(row[-1] for row in matrix):
        column_names.append("(any other)")
    title = "Confusion matrix"
    if len(shown) < len(classes):
        title += f": the {len(shown)} of {len(classes):,} classes with the commonest mistakes"

    grid = _fit_grid(column_names, largest_count=max(row_totals.values(), default=0))
    picture = _titled_picture(title, grid.corner(len(row_names), len(column_names)))
    pen = ImageDraw.Draw(picture)
    for column, name in enumerate(column_names):
        _draw_column_name(picture, grid, column, name)
    for row, true_class in enumerate(shown):
        _draw_row_name(pen, grid, row, row_names[row])
        for column in range(len(column_names)):
            _draw_cell(pen, grid, row, column, matrix[row][column], class_size=sizes[true_class])
    return picture


def _shown_classes(counts: Counts, sizes: Sequence[int]) -> list[int]:
    """All classes, if there are few. Otherwise the pairs of the commonest mistakes, and then the largest classes."""
    if len(sizes) <= _MAX_CLASSES:
        return list(range(len(sizes)))
    candidates: list[int] = []
    for pair in _commonest_mistakes(counts):
        candidates.extend(pair)
    non_empty = [index for index, size in enumerate(sizes) if size]
    candidates += sorted(non_empty, key=lambda index: -sizes[index])
    without_repeats = list(dict.fromkeys(candidates))
    return without_repeats[:_MAX_CLASSES]


def _commonest_mistakes(counts: Counts) -> list[tuple[int, int]]:
    """The wrong pairs, commonest first. Among equally common ones, those of the most confused class come first."""
    mistakes = []
    mistakes_by_class = Counter[int]()
    for (true_class, predicted_class), count in counts.items():
        if true_class != predicted_class:
            mistakes.append((true_class, predicted_class))
            mistakes_by_class[true_class] += count
            mistakes_by_class[predicted_class] += count

    def rank(pair: tuple[int, int]) -> tuple[int, int, int, tuple[int, int]]:
        fewer, more = sorted(mistakes_by_class[index] for index in pair)
        return -counts[pair], -more, -fewer, pair

    return sorted(mistakes, key=rank)


def _matrix(counts: Counts, shown: list[int], row_totals: Counter[int]) -> list[list[int]]:
    """The counts among the shown classes. A last column has the predictions of all other classes."""
    matrix = []
    for true_class in shown:
        row = [counts.get((true_class, predicted_class), 0) for predicted_class in shown]
        row.append(row_totals[true_class] - sum(row))
        matrix.append(row)
    return matrix


def _fit_grid(column_names: list[str], largest_count: int) -> _Grid:
    """A grid that leaves room for the names, with cells that are wide enough for the largest count."""
    name_width = round(max(font().getlength(name) for name in column_names))
    count_width = round(font().getlength(str(largest_count)))
    cell_side = max(_MIN_CELL_SIDE, _MIN_MATRIX_WIDTH // len(column_names), count_width + _CELL_PADDING)
    rotates_headings = name_width + _CELL_PADDING > cell_side
    headings_height = name_width if rotates_headings else _HEADING_HEIGHT
    left = name_width + 2 * _MARGIN
    top = _HEADINGS_TOP + headings_height + _MARGIN
    return _Grid(left, top, cell_side, rotates_headings)


def _titled_picture(title: str, matrix_end: tuple[int, int]) -> Image.Image:
    """A white picture with the title and the legend. `matrix_end` is the (x, y) up to which the matrix will reach."""
    matrix_right, matrix_bottom = matrix_end
    text_width = max(font(TITLE_FONT_SIZE).getlength(title), font().getlength(_LEGEND))
    right = round(max(matrix_right, _MARGIN + text_width))
    picture = Image.new("RGB", (right + _MARGIN, matrix_bottom + _MARGIN), "white")
    pen = ImageDraw.Draw(picture)
    pen.text((_MARGIN, _MARGIN), title, "black", font(TITLE_FONT_SIZE))
    pen.text((_MARGIN, _LEGEND_TOP), _LEGEND, "dimgray", font())
    return picture


def _draw_column_name(picture: Image.Image, grid: _Grid, column: int, name: str) -> None:
    # Pillow cannot draw rotated text, so the name is drawn as a mask, with a pixel to spare all round.
    mask = Image.new("L", (round(font().getlength(name)) + 2, _HEADING_HEIGHT + 2))
    ImageDraw.Draw(mask).text((0, mask.height // 2), name, 255, font(), anchor="lm")
    if grid.rotates_headings:
        mask = mask.rotate(90, expand=True)
    left, top = grid.corner(0, column)
    middle = left + grid.cell_side // 2
    picture.paste("black", (middle - mask.width // 2, top - _NAME_GAP - mask.height), mask)


def _draw_row_name(pen: ImageDraw.ImageDraw, grid: _Grid, row: int, name: str) -> None:
    left, top = grid.corner(row, 0)
    pen.text((left - _NAME_GAP, top + grid.cell_side // 2), name, "black", font(), anchor="rm")


def _draw_cell(pen: ImageDraw.ImageDraw, grid: _Grid, row: int, column: int, count: int, class_size: int) -> None:
    """Draws a count, on a colour that is stronger the larger its share of the true class is."""
    left, top = grid.corner(row, column)
    box = (left, top, left + grid.cell_side, top + grid.cell_side)
    if count == 0:
        pen.rectangle(box, fill="white", outline="gainsboro")
        return
    share = min(count / max(1, class_size), 1)
    strength = _MIN_STRENGTH + (1 - _MIN_STRENGTH) * share
    full_colour = _BLUE if row == column else _RED
    colour = tuple(round(255 + (value - 255) * strength) for value in full_colour)
    pen.rectangle(box, fill=colour, outline="gainsboro")
    middle = (left + grid.cell_side // 2, top + grid.cell_side // 2)
    text_colour = "white" if strength > _WHITE_TEXT_STRENGTH else "black"
    pen.text(middle, str(count), text_colour, font(), anchor="mm")
