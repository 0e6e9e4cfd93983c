from shardplan.history import measured_builds
from shardplan.model import Job, Run


def walls(*jobs):
    (build,) = measured_builds(jobs)
    return build, [shard.wall_s for shard in build.shards]


def test_a_job_that_was_fetched_and_also_imported_counts_once():
    fetched = Job("s", "1", "id", source="buildkite", wall_s=100, setup_s=10)
    build, shards = walls(fetched, Job("s", "1", "digest", source="log", wall_s=98, setup_s=9))
    assert (shards, build.setups, build.total_s) == ([100], [10], 100)


def test_a_tables_failed_row_is_a_replaced_attempt():
    build, shards = walls(Job("s", "1", state="failed", wall_s=40), Job("s", "1", "row-3", wall_s=100))
    assert (shards, build.retried_s, build.verdict(120)) == ([100], [40], "within")


def test_the_slowest_job_of_a_matrix_stands_for_it():
    build, shards = walls(Job("s", "1", "a", wall_s=40), Job("s", "1", "b", wall_s=100))
    assert (shards, build.count, build.total_s) == ([40, 100], 1, 100)


def test_a_build_that_lacks_a_shard_is_never_within_its_budget():
    build, shards = walls(Job("s", "1", shard=0, shards=2, setup_s=10, runs=[Run("pytest", seconds=50)]))
    assert (shards, build.total_s, build.verdict(120), build.verdict(30)) == ([60, None], None, "n/a", "over")
