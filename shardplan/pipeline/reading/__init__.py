"""Reads pipeline files into steps."""
