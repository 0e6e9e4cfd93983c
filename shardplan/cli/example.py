"""`shardplan example`: writes a small real pipeline and its history, to try the other commands on."""

from pathlib import Path

import click

from shardplan.cli.options import PATH, json_option
from shardplan.cli.output import print_result
from shardplan.errors import InputError
from shardplan.files import write_atomically

_FILES = (
    "pipelines/lora.yaml",
    "smaller-jobs.yml",
    "timing_data/lora-tp-distributed.jsonl",
    "timing_data/README.md",
    "timing_data/held_out/build-86572.csv",
)


@click.command("example")
@click.argument("folder", type=PATH, metavar="DIR")
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Write the reference case, vLLM's LoRA step, into a folder."""
    source = _source_folder()
    texts = {folder / name: (source / name).read_text(encoding="utf-8") for name in _FILES}
    # Every file is checked before any is written, so that a refusal leaves the folder as it was.
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError("already exists with other content", place=path, hint="Name an empty folder.")
    for path, text in texts.items():
        write_atomically(path, text)
    lines = [f"Wrote the example to {folder}. In that folder, run:", "  shardplan balance --budget 20m"]
    lines += ["Then give each job only the GPUs that it needs:", f"{lines[-1]} --settings smaller-jobs.yml"]
    print_result({"files": [str(path) for path in texts]}, *lines, as_json=as_json)


def _source_folder() -> Path:
    """A wheel carries the files inside the package, and a checkout has them at its root."""
    package = Path(__file__).resolve().parents[1]
    if (package / "example").is_dir():
        return package / "example"
    return package.parent
