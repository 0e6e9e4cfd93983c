"""A stand-in for the way that Buildkite makes jobs of a matrix step. It shares no code with the product."""

import itertools
import json
import re

import yaml


def jobs_of(step):
    """The step once for each combination, with the values filled in and the combination under `values`."""
    matrix = step.get("matrix", [None])
    matrix = matrix if isinstance(matrix, dict) else {"setup": matrix}
    setup = matrix["setup"] if isinstance(matrix["setup"], dict) else {"": matrix["setup"]}
    chosen = [dict(zip(setup, values, strict=True)) for values in itertools.product(*setup.values())]
    for adjustment in matrix.get("adjustments", []):
        named = adjustment["with"] if isinstance(adjustment["with"], dict) else {"": adjustment["with"]}
        if adjustment.get("skip"):
            chosen = [values for values in chosen if not named.items() <= values.items()]
        elif named not in chosen:
            chosen.append(named)
    return [_filled(step, values) | {"values": values} for values in chosen]


def _filled(step, values):
    def value_of(token):
        return json.dumps(str(values[token[1]]))[1:-1]

    return json.loads(re.sub(r"\{\{\s*matrix\.?(\w*)\s*\}\}", value_of, json.dumps(step)))


def all_jobs(project):
    return [job for step in yaml.safe_load(project.read())["steps"] for job in jobs_of(step)]
