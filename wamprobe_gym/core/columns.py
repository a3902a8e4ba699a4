"""Naming a table's columns after the fields of a state."""

import re
from collections.abc import Sequence

_LOG_COLUMNS = re.compile(r"context_id|episode|phase|sample|branch|step|reward|terminated|return|action_\d+")


def normalised(name: str) -> str:
    """A column's name, whatever a spreadsheet or a typist made of its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.replace("\ufeff", "").strip().strip('"').casefold())


def field_columns(fields: Sequence[str], reserved: re.Pattern[str] = _LOG_COLUMNS) -> list[str]:
    """Each field's own name, with `state_` before it where the table needs that name for something else."""
    columns, taken = [], set(map(normalised, fields))
    for name in fields:
        if reserved.fullmatch(normalised(name)):
            while normalised(name) in taken:
                name = f"state_{name}"
            taken.add(normalised(name))
        columns.append(name)
    return columns
