"""Tables and sentences, as text and as HTML."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple


class Table(NamedTuple):
    """The first column holds the labels of the rows."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Table | Sequence[str]
"""A table, or a paragraph of lines."""


class Report(str):
    """A summary as text. A prompt shows it without quotes, and a notebook as HTML."""

    blocks: Sequence[Block] = ()

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "Report":
        blocks = [block for block in blocks if block]
        report = cls("\n\n".join(map(_as_text, blocks)))
        report.blocks = blocks
        return report

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # These classes keep a notebook from reading dollar signs in a name as mathematics.
        body = "\n".join(map(_as_html, self.blocks))
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def printable(name: object) -> str:
    """A name with its line breaks and control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def _as_text(block: Block) -> str:
    if not isinstance(block, Table):
        return "\n".join(textwrap.fill(line, 96, subsequent_indent="  ") for line in block)
    rows = [block.header, *block.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        " ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
    return "\n".join([f"{block.caption}:", *lines])


def _as_html(block: Block) -> str:
    if not isinstance(block, Table):
        return f"<p>{'<br>'.join(map(escape, block))}</p>"

    def row(cells: Sequence[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{escape(cell.strip())}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'

    body = "\n".join(row(cells, "td") for cells in block.rows)
    return (
        f"<table><caption>{escape(block.caption)}</caption>\n"
        f"<thead>{row(block.header, 'th')}</thead>\n<tbody>{body}</tbody></table>"
    )
