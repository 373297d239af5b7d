"""A result's printed summary as a table."""

from html import escape

LABEL_WIDTH = 16  # of the first column of that summary
CELL = "text-align:left;vertical-align:top"


def as_html(result: object) -> str:
    entries: list[tuple[str, list[str]]] = []
    for line in repr(result).splitlines():
        if entries and line.startswith(" "):
            entries[-1][1].append(line.strip())
        else:
            entries.append((line[:LABEL_WIDTH].strip(), [line[LABEL_WIDTH:]]))
    rows = "".join(
        f'<tr><th style="{CELL}">{escape(label)}</th>'
        f'<td style="{CELL}">{"<br>".join(map(escape, lines))}</td></tr>'
        for label, lines in entries
    )
    return f"<table>{rows}</table>"
