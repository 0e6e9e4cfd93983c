"""`mode: check`: for pull requests that edit checked-in shards."""

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.options import PluginOptions
from shardplan.report import CheckReport, as_markdown, show


def run(options: PluginOptions) -> int:
    checked = options.workspace().check()
    show(CheckReport(checked))
    agent.annotate(as_markdown(CheckReport(checked)), "error" if checked.findings else "success", "check")
    return int(bool(checked.findings))
