import pytest


@pytest.mark.parametrize(
    ("commands", "fields"), [([], {"env": {"BASH_ENV": "ci/functions.sh"}}), (["export BASH_ENV=ci/functions.sh"], {})]
)
def test_bash_env_is_refused_until_a_setting_vouches_for_it(project, commands, fields):
    project.pipeline(*commands, "pytest a", "pytest b", **fields)
    plan = project.plan("--shards", 2, status=None)
    assert plan["status"] == "refused" and '"BASH_ENV" to steps.tests.setup' in plan["reason"]
    project.write(".buildkite/shardplan.yml", "setup: [BASH_ENV]\n")
    assert len(project.plan("--shards", 2)["shards"]) == 2
