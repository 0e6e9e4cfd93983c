"""Proof that every test runs once: from the pipeline, and from a finished build."""
