"""Writing measured tables into the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def rewrite_table(name, header, rows, page="validity.md"):
    """Replace the table under the comment that has this name."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    print("\n".join(lines), flush=True)
    table = f"<!-- {name} -->\n\n" + "\n".join(lines) + "\n\n"
    path = DOCS / page
    path.write_text(re.sub(rf"<!-- {name} -->\n\n(\|.*\n)*\n?", lambda _: table, path.read_text()))
