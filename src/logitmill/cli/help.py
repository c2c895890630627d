"""Plain help, with a command's many options under headings."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

COLUMNS, ROWS, PENALTY, FOLDS = "Columns", "Weights and counts", "Penalty", "Cross-validation"
INFERENCE, SOLVER, RESOURCES, CSV = "Inference", "Solver", "Resources", "CSV files (found out by default)"
_ORDER = ("Arguments", "Options", COLUMNS, ROWS, PENALTY, FOLDS, INFERENCE, SOLVER, RESOURCES, CSV)


class SectionedCommand(TyperCommand):
    """Typer heeds `rich_help_panel` only when it draws boxes, which do not survive a pipe or a search."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for param in self.get_params(ctx):
            if (record := param.get_help_record(ctx)) is not None:
                plain = "Arguments" if param.param_type_name == "argument" else "Options"
                panel = getattr(param, "rich_help_panel", None)
                sections[panel if panel in _ORDER else plain].append(record)
        for title in sorted(sections, key=_ORDER.index):
            with formatter.section(title):
                formatter.write_dl(sections[title])
