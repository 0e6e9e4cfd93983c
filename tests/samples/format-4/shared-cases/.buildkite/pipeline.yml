steps:
  - label: Tests %N
    key: tests
    parallelism: 2
    commands:
      - case "$$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT" in 0/2|1/2) eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=$$BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT=2";; *) echo "shardplan planned 2 shards but this job is $$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT - rerun shardplan balance" >&2; exit 78;; esac
      - SHARDPLAN_PLAN=.buildkite/shardplans/tests.json && . .buildkite/shardplans/runtime/job.sh
      - if ! shardplan_skips 3fe74e96 0,1 1; then ( shardplan_split 3fe74e96 0,1 || exit; pytest t ); shardplan_ran "$$?"; fi
