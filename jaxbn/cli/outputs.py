"""Checks the names of a command's output files before the work begins, and saves plots.

None stands for an input or output that was not given, and is passed over.
"""

import io
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbn.errors import JaxbnError, not_found

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuses an output that cannot be written, or that would overwrite one of the command's `inputs`."""
    from jaxbn.tables.io.files import check_writable

    check_writable(output)
    if output.is_file() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise JaxbnError(f"The output {output} is also an input; give it another name.")


def check_table_output(output: Path | None, *inputs: Path | None) -> None:
    """Does `check_output`, and refuses a name that is not that of a table format which can be written."""
    from jaxbn.tables.io.writing import check_table_name

    if output:
        check_output(output, *inputs)
        check_table_name(output)


def check_plot_output(output: Path | None, *inputs: Path | None) -> None:
    """Does `check_output`, and refuses a name that is not that of a picture."""
    if output:
        check_output(output, *inputs)
        if output.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise not_found("kind of picture", output.suffix, [".png", ".svg", ".pdf"])


def check_distinct(*outputs: Path | None) -> None:
    """Refuses two outputs that are the same file."""
    paths = [path.resolve() for path in outputs if path]
    if len(set(paths)) < len(paths):
        raise JaxbnError("Two outputs have the same name; give each a file of its own.")


def save_plot(path: Path | None, title: str, *panels: Callable[..., object], scale: float = 1) -> None:
    """Saves a figure whose panels stand side by side. Each panel is a function that draws on the `ax` it is given."""

    def draw_panels(figure: "Figure") -> None:
        [axes] = figure.subplots(nrows=1, ncols=len(panels), squeeze=False)
        for draw, ax in zip(panels, axes, strict=True):
            draw(ax=ax)

    width = 2 + 5 * len(panels)
    save_figure(path, title, draw_panels, inches=(scale * width, scale * 4.2))


def save_figure(path: Path | None, title: str, draw: Callable[["Figure"], object], inches: tuple[float, float]) -> None:
    """Saves what `draw` puts in a figure of this width and height."""
    if path is None:
        return
    from matplotlib.figure import Figure

    from jaxbn.tables.io.files import replacing

    figure = Figure(figsize=inches, layout="constrained")
    draw(figure)
    figure.suptitle(textwrap.fill(title, width=80, max_lines=4), parse_math=False, fontsize="medium")
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=130)
    with replacing(path) as file:
        file.buffer.write(picture.getvalue())  # type: ignore[attr-defined]
