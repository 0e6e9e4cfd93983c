"""Shows results. Each subject is a `Report`, which gives its JSON, and a document that three drawers can draw.

`show`, `as_markdown` and `as_html` take any mix of reports and single blocks, such as `Line` and `Table`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shardplan.report.document import Block, Code, Form, Line, Report, Row, Section, Span, Table, code, strong
from shardplan.report.figures import some_of

# These load on first use, so that a command does not wait for the packages behind another's subject.
_MODULE_OF = {
    "AuditReport": "findings",
    "BacktestReport": "backtest",
    "CheckReport": "findings",
    "EvidenceReport": "evidence",
    "FleetReport": "fleet",
    "HistoryReport": "history",
    "InsightsReport": "insights",
    "PlacementReport": "fleet",
    "PlansReport": "plans",
    "as_html": "html",
    "proposal_as_json": "proposals",
    "proposal_lines": "proposals",
    "as_markdown": "markdown",
    "show": "terminal",
}

if TYPE_CHECKING:
    from shardplan.report.backtest import BacktestReport
    from shardplan.report.evidence import EvidenceReport
    from shardplan.report.findings import AuditReport, CheckReport
    from shardplan.report.fleet import FleetReport, PlacementReport
    from shardplan.report.history import HistoryReport
    from shardplan.report.html import as_html
    from shardplan.report.insights import InsightsReport
    from shardplan.report.markdown import as_markdown
    from shardplan.report.plans import PlansReport
    from shardplan.report.proposals import proposal_as_json, proposal_lines
    from shardplan.report.terminal import show
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


__all__ = [
    "AuditReport",
    "BacktestReport",
    "Block",
    "CheckReport",
    "Code",
    "EvidenceReport",
    "FleetReport",
    "Form",
    "HistoryReport",
    "InsightsReport",
    "Line",
    "PlacementReport",
    "PlansReport",
    "Report",
    "Row",
    "Section",
    "Span",
    "Table",
    "as_html",
    "as_markdown",
    "code",
    "proposal_as_json",
    "proposal_lines",
    "show",
    "some_of",
    "strong",
]
