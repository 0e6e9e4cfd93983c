steps:
  - label: "[1/2] tests b_check on 4 GPUs"
    key: tests--shard-1-of-2
    agents: {queue: gpu-4}
    # shardplan wrote the shell round these commands, to run each test on one shard. To add a test, add its plain command and run `shardplan balance --write`.
    command:  # unsharded: one command
      - echo "shardplan job 1/2 of tests, by shardplan balance --shards 2, order 3fe74e96=1"
      - eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=0 BUILDKITE_PARALLEL_JOB_COUNT=2"
      - SHARDPLAN_PLAN=.buildkite/shardplans/tests.json && . .buildkite/shardplans/runtime.sh
      - echo "+++ shardplan run 3fe74e96" && ( shardplan_split 3fe74e96 0,1 || exit; pytest t )
  - label: "[2/2] tests a_check on 2 GPUs"
    key: tests--shard-2-of-2
    agents: {queue: gpu-2}
    # shardplan wrote the shell round these commands, to run each test on one shard. To add a test, add its plain command and run `shardplan balance --write`.
    command:  # unsharded: one command
      - echo "shardplan job 2/2 of tests, 2 GPUs, by shardplan balance --shards 2, order 3fe74e96=1"
      - echo "shardplan full size has agents/queue=gpu-4"
      - eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=1 BUILDKITE_PARALLEL_JOB_COUNT=2"
      - SHARDPLAN_PLAN=.buildkite/shardplans/tests.json && . .buildkite/shardplans/runtime.sh
      - echo "+++ shardplan run 3fe74e96" && ( shardplan_split 3fe74e96 0,1 || exit; pytest t )
