"""Turns Buildkite builds, logs and reports into job records."""
