"""Reads steps: YAML spans, dialects, and what each command is."""
