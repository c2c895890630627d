"""One self-contained page about a model and how well it predicts."""

from logitmill.report.page import render_report, require_libraries, write_report

__all__ = ["render_report", "require_libraries", "write_report"]
