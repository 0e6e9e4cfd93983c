"""Timing formats."""
