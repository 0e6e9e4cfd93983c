"""Reads YAML with the place of every node, and edits it in place. It knows nothing of pipelines."""
