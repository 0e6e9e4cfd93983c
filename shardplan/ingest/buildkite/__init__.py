"""Buildkite's REST API."""
