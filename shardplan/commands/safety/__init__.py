"""Decides what each command is, and what would make sharding a step unsafe."""
