"""The variables by which Buildkite tells a parallel job which shard it is."""

INDEX = "BUILDKITE_PARALLEL_JOB"
COUNT = "BUILDKITE_PARALLEL_JOB_COUNT"

STORE = "SHARDPLAN_SHARE"  # Where shards that share work keep their claims. It may hold a password.
# What tells one build's claims from another's, and a retry from the attempt before it.
JOB_IDENTITY = ("BUILDKITE_BUILD_ID", "BUILDKITE_STEP_ID", "BUILDKITE_RETRY_COUNT", "BUILDKITE_JOB_ID")
