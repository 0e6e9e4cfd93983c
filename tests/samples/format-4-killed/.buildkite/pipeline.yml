steps:
  - key: tests
    parallelism: 2
    # shardplan wrote the shell round these commands, to run each test on one shard. To add a test, add its plain command and run `shardplan balance --write`.
    commands:
      - |-
        case "$$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT" in
          0/2|1/2)
            eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=$$BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT=2";;
          *)
            echo "shardplan planned 2 shards but this job is $$BUILDKITE_PARALLEL_JOB/$$BUILDKITE_PARALLEL_JOB_COUNT" >&2;
            echo "To plan again, run: shardplan balance --write" >&2; exit 78;;
        esac
      - SHARDPLAN_PLAN=.buildkite/shardplans/tests.json && . .buildkite/shardplans/runtime.sh
      - echo "+++ shardplan run b057984e shard $$BUILDKITE_PARALLEL_JOB" && ( shardplan_split b057984e 0,1 || exit; pytest -q t )
