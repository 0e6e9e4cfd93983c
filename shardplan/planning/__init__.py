"""Joins a step, its history and the settings into a plan."""
