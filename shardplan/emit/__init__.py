"""Writes plans into pipeline YAML."""
