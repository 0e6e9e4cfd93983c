"""`mode: check`: for pull requests that edit checked-in shards."""

from shardplan.cli.plugin import agent_cli
from shardplan.cli.plugin.options import PluginOptions
from shardplan.report import findings_as_markdown, show_findings


def run(options: PluginOptions) -> int:
    checked = options.workspace().check()
    show_findings(checked)
    agent_cli.annotate(findings_as_markdown(checked), "error" if checked.findings else "success", "check")
    return int(bool(checked.findings))
