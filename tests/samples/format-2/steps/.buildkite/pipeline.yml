steps:
  - label: Tests %N
    key: tests
    parallelism: 2
    commands:
      - case "$$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT" in 0/2|1/2) eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=$$BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT=2";; *) echo "shardplan planned 2 shards but this job is $$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT - rerun shardplan balance" >&2; exit 78;; esac
      - SHARDPLAN_PLAN=.buildkite/shardplans/tests.json && . .buildkite/shardplans/runtime/job.sh
      - export MODE=test
      - echo "+++ shardplan run 3fe74e96 shard $$BUILDKITE_PARALLEL_JOB" && ( shardplan_split 3fe74e96 0,1 || exit; pytest t )
  - label: Tests (after all shards)
    key: "tests-after"
    depends_on: "tests"
    commands:
    - export MODE=test
    - echo "+++ shardplan after all shards"
    - echo published
  - label: Named [1/2] a_check
    key: named--shard-1-of-2
    commands:
      - echo "shardplan job 1/2 of named, order 42d9bf69=1"
      - echo "+++ shardplan run 42d9bf69" && pytest t/a_check.py
  - label: Named [2/2] b_check
    key: named--shard-2-of-2
    commands:
      - echo "shardplan job 2/2 of named, order df4c943e=2"
      - echo "+++ shardplan run df4c943e" && pytest t/b_check.py
