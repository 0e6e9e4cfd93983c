"""The Buildkite plugin: one module for each mode."""
