"""Writing measured tables into the manual."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/validity.md"


def rewrite_table(name, header, rows):
    """Replace the table under the comment that has this name."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    print("\n".join(lines), flush=True)
    table = f"<!-- {name} -->\n\n" + "\n".join(lines) + "\n"
    PAGE.write_text(re.sub(rf"<!-- {name} -->\n\n(\|.*\n)*", lambda _: table, PAGE.read_text()))
