"""`export_table`."""

import re
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.storage.atomic import StrPath, write_file

_NAMED = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
# In braces, a bracket or a star can't be read as an argument of the line's end before it, nor dashes as one dash.
_LATEX = str.maketrans(
    {sign: f"\\{name}{{}}" for sign, name in _NAMED.items()}
    | {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*`"}
)


def _latex_cell(value: Any, digits: int) -> str:
    if pd.isna(value) is True:
        return "--"
    if isinstance(value, bool) or not isinstance(value, Real):
        return " ".join(str(value).split()).translate(_LATEX).replace("--", "-{}-{}")
    text = (
        str(value)
        if isinstance(value, Integral)
        else f"{float(value) + 0.0:#.{digits}g}".replace(".e", "e").rstrip(".")
    )
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text).replace("inf", r"\infty") + "$"


def _latex(table: pd.DataFrame, digits: int) -> str:
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    counts = [
        name
        for name, own in table.select_dtypes("float").items()
        if (own.dropna() % 1 == 0).all() and own.abs().max() < 1e9
    ]
    table = table.astype(dict.fromkeys(counts, "Int64"))
    header, *rows = (
        " & ".join(_latex_cell(value, digits) for value in row) + r" \\"
        for row in [tuple(table.columns), *table.itertuples(index=False)]
    )
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _inert(value: Any) -> Any:
    """A spreadsheet would run this text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def export_table(table: pd.DataFrame, path: StrPath, *, digits: int = 3) -> Path:
    """Write any of a result's tables for a paper or a spreadsheet, with its text kept as text.

    Args:
        table: Its index becomes the first column, unless that only numbers the rows.
        path: Ends in `.tex`, for a `tabular` that needs the package booktabs; or in `.csv`. There, text that begins
            like a formula gets an apostrophe in front.
        digits: The significant digits of numbers in LaTeX. A CSV has them all.
    """
    if not isinstance(table, pd.DataFrame):
        raise WamprobeError(f"export_table takes a pandas table, such as result.table, not a {type(table).__name__}")
    require_choice("file ending", ending := Path(path).suffix.lower(), (".tex", ".csv"))
    flat = table.reset_index(drop=not any(table.index.names) and pd.api.types.is_integer_dtype(table.index))
    flat.columns = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat.columns]
    if ending == ".tex":
        return write_file(path, _latex(flat, require_count("digits", digits, 17)).encode())
    return write_file(path, flat.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\r\n").encode())
