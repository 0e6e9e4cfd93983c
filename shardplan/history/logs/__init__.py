"""Reads what Buildkite keeps of a job: its log, and the replies of its API."""
