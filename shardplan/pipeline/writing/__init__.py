"""Writes targets back into pipeline files."""
