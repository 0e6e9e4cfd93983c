"""Finds lasting changes in the history. docs/slowdowns.md describes the method, and how its constants were tuned."""
