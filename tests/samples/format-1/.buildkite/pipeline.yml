steps:
  - label: Tests %N
    key: tests
    parallelism: 2
    timeout_in_minutes: 20
    commands:
      - case "$$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT" in 0/2|1/2) ;; *) echo "shardplan planned 2 shards but this job is $$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT - rerun shardplan balance" >&2; exit 78;; esac
      - true first
      - if [ "$$BUILDKITE_PARALLEL_JOB" = "0" ] || [ "$$BUILDKITE_PARALLEL_JOB" = "1" ]; then echo "+++ shardplan run 3fe74e96 shard $$BUILDKITE_PARALLEL_JOB"; pytest t -p shardplan_pytest --shardplan=.buildkite/shardplans/tests.json@c24d151e7950:3fe74e96; fi
      - if [ "$$BUILDKITE_PARALLEL_JOB" = "1" ]; then echo "+++ shardplan run 3ffbb667 shard $$BUILDKITE_PARALLEL_JOB"; true last; fi
