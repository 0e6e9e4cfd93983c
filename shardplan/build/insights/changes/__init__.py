"""Finds lasting changes in the history.

docs/internals/slowdowns.md describes the method, and how its constants were tuned.
"""
