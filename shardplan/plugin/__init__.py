"""The Buildkite plugin: one module for each mode, named after it, and what they share."""
