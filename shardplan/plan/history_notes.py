"""Notes on how a step's records were read: skips and renames."""

from shardplan.history import Evidence
from shardplan.quantities import plural


def history_notes(evidence: Evidence) -> list[str]:
    all_times = evidence.times.values()
    notes = []
    if count := sum(times.sometimes_skipped for times in all_times):
        notes.append(f"some builds skipped {plural(count, 'test')} that others ran; the plan is for a full run")
    if count := sum(times.always_skipped for times in all_times):
        notes.append(f"this step skips {plural(count, 'test')} that earlier records timed; those times are left out")

    renamed: dict[str, str] = {}
    for times in all_times:
        renamed.update(times.renamed)
    if renamed:
        old, new = min(renamed.items())
        note = f"`{new}` keeps the times from before it was renamed from `{old}`"
        if others := len(set(renamed.values())) - 1:
            note += f"; the same goes for {plural(others, 'other path')}"
        notes.append(note)
    return notes
