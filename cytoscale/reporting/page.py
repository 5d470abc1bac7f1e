"""Drawing a report's charts, and laying it out as HTML."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import jinja2
import matplotlib as mpl
import matplotlib.style
import numpy as np
import pandas as pd
import PIL.Image
import xxhash
from matplotlib.backends.backend_agg import FigureCanvasAgg

from cytoscale.execution import Executor
from cytoscale.execution.progress import progress_bar
from cytoscale.reporting.contents import Contents, gather
from cytoscale.reporting.references import cited_in
from cytoscale.reporting.sections import Chart
from cytoscale.store import Store
from cytoscale.wording import joined

SIGNATURE = b'<meta name="generator" content="cytoscale report">'
DPI = 144
PAGE_DPI = 96  # CSS pixels to the inch
MOST_ROWS = 2_000  # of a table
_CLOSING = re.compile(rb"\n<!-- (\w+) (?:(\w+) )?-->\n\Z")


class Image(NamedTuple):
    source: str  # a data: URL
    width: int  # on the page, in CSS pixels
    height: int


def render(contents: Contents, key: str) -> bytes:
    """Return the page. `key` identifies its content, and `key_of` finds it again."""
    charts = {entry.id: list(entry.section.charts) for entry in contents.entries}
    images: dict[str, list] = {id_: [] for id_ in charts}
    with progress_bar("Drawing", sum(map(len, charts.values()))) as advance:
        for id_, section_charts in charts.items():
            for chart in section_charts:
                images[id_].append((chart, _image(chart)))
                advance(1)
    methods = " ".join(entry.section.methods for entry in contents.entries)
    page = template("report.html").render(
        contents=contents, charts=images, references=cited_in(methods), versions=_versions(contents)
    )
    body = page.encode(errors="replace")
    return body + f"\n<!-- {key} {xxhash.xxh3_64_hexdigest(body)} -->\n".encode()


def key_of(page: bytes) -> str | None:
    """Return the key that a report was made with, "" if it is cut short, and None if edited."""
    closing = _CLOSING.search(page)
    if not closing:
        return None if b"</html>" in page else ""
    key, stated = closing.groups()
    if not stated:  # the first release's reports have no hash
        return ""
    is_intact = stated.decode() == xxhash.xxh3_64_hexdigest(page[: closing.start()])
    return key.decode() if is_intact else None


def is_report(file: IO[bytes]) -> bool:
    return SIGNATURE in file.read(200)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": _shown, "cells": _cells}
    return environment.get_template(name, globals={"most_rows": MOST_ROWS})


def _versions(contents: Contents) -> dict[str, str]:
    """Return the versions that made the results, which need not be those installed now."""
    used = pd.DataFrame([entry.versions for entry in contents.entries])
    return {name: joined(sorted(set(used[name].dropna()))) for name in used}


def _image(chart: Chart) -> Image:
    # The user's own matplotlib settings, such as TeX for all text, must not reach these figures.
    with mpl.style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": ""}]):
        figure = chart.draw().figure
        file = io.BytesIO()
        figure.set_dpi(DPI)
        with warnings.catch_warnings(record=True) as raised:
            warnings.filterwarnings("always", "Glyph .* missing")
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
            if any("Glyph" in str(warning.message) for warning in raised):
                # matplotlib's font lacks scripts such as Chinese. In SVG, the browser sets text.
                kind = "svg+xml"
                figure.savefig(file, format="svg", metadata={"Date": None})
            else:
                kind = "png"
                pixels = PIL.Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
                # A palette takes under half the space.
                pixels.quantize().save(file, "png")
    source = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return Image(source, *(round(PAGE_DPI * inches) for inches in figure.get_size_inches()))


def _cells(rows: pd.DataFrame) -> Iterator[list[tuple[str, bool]]]:
    """Yield each row as its cells' text, and whether each is a number."""
    numeric = [dtype.kind in "iuf" for dtype in rows.dtypes]
    for row in rows.head(MOST_ROWS).itertuples(index=False):
        yield list(zip(map(_shown, row), numeric, strict=True))


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, dict):
        fields = [f"{name} {_shown(item)}" for name, item in value.items() if item is not None]
        return f"({', '.join(fields)})"
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    if pd.api.types.is_float(value):
        return f"{value:,.0f}" if 1_000 <= abs(value) < 1e12 else f"{value:.3g}"
    return f"{value:,}" if pd.api.types.is_integer(value) else str(value)


def overview(store: Store) -> str:
    """Return the findings alone, as HTML for a notebook. No cell is read."""
    return template("cohort.html").render(contents=gather(store, Executor(workers=1)))
