"""One file's report as a page: what is wrong, the source with its line marked, and the picture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from html import escape

from .results import Result

PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width">
<title>{file}</title>
<style>
body {{ font: 16px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }}
h1 {{ font-size: 1.4em; overflow-wrap: anywhere }}
h2 {{ font-size: 1.15em; margin-top: 1.8em }}
h3 {{ font-size: 0.85em; color: #666; margin-bottom: 0.2em }}
pre {{ background: #f6f8fa; padding: 0.8em; margin-top: 0; white-space: pre-wrap; font-size: 14px }}
pre span {{ color: #888; user-select: none }}
mark {{ background: #fdd; display: inline-block; width: 100%; scroll-margin: 40vh }}
img {{ max-width: 100% }}
.ok {{ color: #2e8540 }}
.wrong {{ color: #d7301f }}
</style>
<h1>{file}: <span class="{status}">{status}</span></h1>
{body}
</html>
"""


def as_page(result: Result) -> str:
    """All that came from the file or its process is escaped, and an image cannot run a script."""
    body = []
    for part, status in result.parts:
        if part.function:
            body.append(f'<h2>{escape(part.function)}: <span class="{status}">{status}</span></h2>')
        body.append(f"<pre>{escape(part.report or part.message)}</pre>")
        for cell, line in part.marked[:1]:
            body.append(f'<p><a href="#c{cell}l{line}">Go to line {line}</a></p>')
        if part.picture:
            body.append(
                f'<img alt="The graph" src="data:image/svg+xml;base64,{escape(part.picture)}">'
            )
    marked = [place for part, _ in result.parts for place in part.marked]
    body += ["<h2>Your code</h2>", *_listing(result.cells, marked)] * bool(result.cells)
    return PAGE.format(file=escape(result.file), status=result.status, body="\n".join(body))


def _listing(cells: dict[int, str], marked: Sequence[list[int]]) -> Iterator[str]:
    for cell, source in cells.items():
        lines = []
        for n, line in enumerate(source.rstrip().split("\n"), start=1):
            text = f"<span>{n:4}  </span>{escape(line)}"
            lines.append(f'<mark id="c{cell}l{n}">{text}</mark>' if [cell, n] in marked else text)
        yield f"<h3>Cell {cell}</h3>" * bool(cell) + "<pre>" + "\n".join(lines) + "</pre>"


def page_names(results: Sequence[Result]) -> list[str]:
    """A plain file name for each, from as much of its path as tells it from the others."""
    paths = [re.split(r"[/\\]", result.file) for result in results]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths) and paths:
        paths = [path[1:] for path in paths]
    names: dict[str, str] = {}
    for n, path in enumerate(paths):
        name = re.sub(r"[^\w.-]+", "_", "-".join(path))[-60:].lstrip(".-")
        while name.lower() in names:
            name += f"-{n}"
        names[name.lower()] = f"{name}.html"
    return list(names.values())
