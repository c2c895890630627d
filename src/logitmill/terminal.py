"""Users' text on its way to a terminal."""


def printable(text: object) -> str:
    """Control characters, escape codes among them, are shown and not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def columns(rows: list[list[str]], left: int = 1) -> list[str]:
    """Lines of a plain table. The first `left` columns are aligned left, and the rest right."""
    from rich.cells import cell_len

    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(k: int, cell: str) -> str:
        gap = " " * (widths[k] - cell_len(cell))
        return cell + gap if k < left else gap + cell

    return ["  ".join(padded(k, cell) for k, cell in enumerate(row)).rstrip() for row in rows]
