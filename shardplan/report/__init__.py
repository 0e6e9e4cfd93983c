"""Shows plans in the terminal, as JSON, as Markdown and as HTML."""

from shardplan.report.accuracy import accuracy
from shardplan.report.audit_view import audits_as_json, audits_as_markdown, show_audits
from shardplan.report.capacity_view import show_status, status_as_json
from shardplan.report.comparison_view import change_row, comparison_verdict
from shardplan.report.console import Terminal
from shardplan.report.findings_view import findings_as_json, findings_as_markdown, show_findings
from shardplan.report.fleet_view import build_as_json, build_line, placement_as_json, show_placement
from shardplan.report.history_view import history_as_json, show_history
from shardplan.report.insights_json import insights_as_json
from shardplan.report.insights_markdown import insights_as_markdown
from shardplan.report.insights_tables import some_of
from shardplan.report.insights_terminal import show_insights
from shardplan.report.page import render_page
from shardplan.report.plan_json import plans_as_json
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.plan_terminal import show_plans
from shardplan.report.step_report import StepReport
from shardplan.report.summary import show_number

__all__ = [
    "StepReport",
    "Terminal",
    "accuracy",
    "audits_as_json",
    "audits_as_markdown",
    "build_as_json",
    "build_line",
    "change_row",
    "comparison_verdict",
    "findings_as_json",
    "findings_as_markdown",
    "history_as_json",
    "insights_as_json",
    "insights_as_markdown",
    "markdown",
    "placement_as_json",
    "plans_as_json",
    "plans_as_markdown",
    "render_page",
    "show_audits",
    "show_findings",
    "show_history",
    "show_insights",
    "show_number",
    "show_placement",
    "show_plans",
    "show_status",
    "some_of",
    "status_as_json",
]
