"""Users' text on its way to a terminal or a notebook."""

import html
from dataclasses import dataclass


def printable(text: object) -> str:
    """Control characters, escape codes among them, are shown and not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def columns(rows: list[list[str]], left: int = 1) -> list[str]:
    """Lines of a plain table. The first `left` columns are aligned left, and the rest right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(k: int, cell: str) -> str:
        gap = " " * (widths[k] - _width(cell))
        return cell + gap if k < left else gap + cell

    return ["  ".join(padded(k, cell) for k, cell in enumerate(row)).rstrip() for row in rows]


@dataclass(frozen=True)
class Section:
    """A table whose first `left` columns are text, and whose others are numbers."""

    rows: list[list[str]]
    left: int
    title: str = ""
    note: str = ""
    has_heading: bool = True


def as_text(sections: list[Section]) -> str:
    blocks = (filter(None, [each.title, *columns(each.rows, each.left), each.note]) for each in sections)
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _html_table(section: Section) -> str:
    def line(row: list[str], tag: str) -> str:
        sides = ("left" if k < section.left else "right" for k in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{html.escape(printable(cell))}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    heading = f"<thead>{line(section.rows[0], 'th')}</thead>" if section.has_heading else ""
    body = "".join(line(row, "td") for row in section.rows[section.has_heading :])
    title, note = (f"<p>{html.escape(text)}</p>" if text else "" for text in (section.title, section.note))
    return f"{title}<table>{heading}<tbody>{body}</tbody></table>{note}"


def as_html(sections: list[Section]) -> str:
    """The classes keep a notebook from taking a $ in a name for mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_table, sections))}</div>'
