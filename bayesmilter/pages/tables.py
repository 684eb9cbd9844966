"""Tables for the terminal."""

from collections.abc import Sequence

Table = list[Sequence[str]]  # the first row is the heading


def text_table(table: Table, has_figures: bool = False) -> str:
    """With figures, all columns but the first are set to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pad = str.rjust if has_figures else str.ljust
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(pad, row[1:], widths[1:], strict=True)]).rstrip()
        for row in table
    )
