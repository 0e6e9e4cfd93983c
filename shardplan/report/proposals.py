"""What `needs_gpus` could save, as `insights` and `init` propose it."""

import json
from collections.abc import Sequence
from typing import Any

from shardplan.config import SETTINGS_PATH
from shardplan.plan import Proposal
from shardplan.quantities import plural
from shardplan.report.document import Block, Code, Line
from shardplan.report.figures import show_number
from shardplan.text import shortened, visible

_LONGEST_EVIDENCE = 60


def proposal_lines(proposal: Proposal) -> tuple[str, list[str]]:
    """A sentence, and the settings to add, with the evidence in their comments."""
    fitting = f"{len(proposal.files):,} of {plural(proposal.file_count, 'file')}"
    sentence = f"{proposal.step}: {fitting} declare fewer than its {proposal.gpus} GPUs."
    if proposal.gpu_minutes is not None:
        sentence += f" Smaller jobs would save {show_number(proposal.gpu_minutes)} GPU-minutes a build."
    lines = ["steps:", f"  {json.dumps(proposal.step)}:", "    needs_gpus:"]
    for (glob, gpus), (_, code) in zip(proposal.needs_gpus.items(), proposal.files.values(), strict=True):
        evidence = visible(f"line {code.line}: {shortened(code.text, _LONGEST_EVIDENCE)}")
        lines.append(f"      {json.dumps(glob)}: {gpus}  # {evidence}")
    if proposal.missing_sizes:
        sizes = " and ".join(map(str, proposal.missing_sizes))
        sentence += f" That needs jobs of {sizes}, each listed under `sizes` with the keys that ask for it."
    return f"{sentence} If the files are right, add to {SETTINGS_PATH}:", lines


def proposal_blocks(proposals: Sequence[Proposal], most: int) -> list[Block]:
    blocks: list[Block] = []
    for proposal in proposals[:most]:
        sentence, lines = proposal_lines(proposal)
        blocks += [Line(sentence), Code("\n".join(lines), "yaml")]
    if len(proposals) > most:
        blocks.append(Line(f"`--json` has {len(proposals) - most:,} more, and `--step KEY` shows one."))
    return blocks


def proposal_as_json(proposal: Proposal) -> dict[str, Any]:
    evidence = [declared.evidence for declared in proposal.files.values()]
    return {
        "step": proposal.step,
        "needs_gpus": proposal.needs_gpus,
        "evidence": [{"file": code.file, "line": code.line, "text": code.text} for code in evidence],
        "files": proposal.file_count,
        "missing_sizes": proposal.missing_sizes,
        "gpu_minutes": proposal.gpu_minutes,
    }
