"""The files that a command writes: checking their names before the work, and saving plots."""

import io
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxbn.errors import JaxbnError, not_found


def check_output(output: Path, *sources: Path) -> None:
    from jaxbn.io.files import check_writable

    check_writable(output)
    if output.is_file() and any(source.exists() and output.samefile(source) for source in sources):
        raise JaxbnError(f"The output {output} is also an input; give it another name.")


def check_table_output(output: Path, *sources: Path) -> None:
    from jaxbn.io.writing import check_table_name

    check_output(output, *sources)
    check_table_name(output)


def check_apart(*outputs: Path | None) -> None:
    named = [path.resolve() for path in outputs if path]
    if len(set(named)) < len(named):
        raise JaxbnError("Two outputs have the same name; give each a file of its own.")


def check_plot(path: Path | None, *sources: Path) -> None:
    if path is not None:
        check_output(path, *sources)
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise not_found("kind of picture", path.suffix, [".png", ".svg", ".pdf"])


def save_plot(path: Path | None, title: str, *panels: Callable[[Any], object]) -> None:
    if path is None:
        return
    from matplotlib.figure import Figure

    from jaxbn.io.files import replacing

    figure = Figure((2 + 5 * len(panels), 4.2), layout="constrained")
    picture = io.BytesIO()
    for draw, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(ax)
    figure.suptitle(textwrap.fill(title, 80, max_lines=4), parse_math=False, fontsize="medium")
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=130)
    with replacing(path) as file:
        file.buffer.write(picture.getvalue())  # type: ignore[attr-defined]
