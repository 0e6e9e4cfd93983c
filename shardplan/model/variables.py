"""The variables by which Buildkite tells a parallel job which shard it is."""

INDEX = "BUILDKITE_PARALLEL_JOB"
COUNT = "BUILDKITE_PARALLEL_JOB_COUNT"
