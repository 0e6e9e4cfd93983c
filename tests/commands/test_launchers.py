"""pytest under mpirun, torchrun and the like, as the planner and the log reader see it."""

import pytest

from tests.harness import SETTINGS
from tests.logs import echo, log_of
from tests.pipeline.shared_steps import frozen

CUT = [
    "mpirun -n 2 python -m pytest t",
    "timeout 600 /opt/mpi/bin/mpiexec --oversubscribe --mca btl self,vader -x PYTHONPATH -np 4 pytest -v t",
    "mpiexec -genv A 1 -n 2 python -m mpi4py -m pytest t",
    "A=1 mpirun -n $$GPUS $$PYTHON -m pytest t",
    "mpirun -x PYTHONPATH -n 2 python -m pytest t",
    "mpirun -N 2 coverage run -p -m pytest t",
    "torchrun --standalone --nnodes 1 --nproc-per-node=2 -m pytest t",
    "torchrun --nproc_per_node 2 --tee 3 --no-python pytest t",
    "python3 -m torch.distributed.run --nnodes=1:1 --module pytest t",
    "accelerate launch --num_processes 2 -m pytest t",
]
NOT_CUT = {
    "mpirun -H one,two -n 2 pytest t": "other machines",
    "mpiexec -hostfile hosts -n 2 pytest t": "other machines",
    "torchrun --nnodes=12 -m pytest t": "other machines",
    "srun -N 2 pytest t": "other machines",
    "mpirun -n 1 pytest t : -n 1 pytest t -k one": "different commands",
    "mpirun -x PYTHONPATH=src -n 2 pytest t": "PYTHONPATH",
    "mpirun -wdir t -n 2 pytest": "another folder",
}


@pytest.mark.parametrize("command", CUT)
def test_a_launcher_on_one_machine_is_cut(suite, command):
    plan, _ = suite.even(command=command)
    assert sorted(len(shard["units"]) for shard in plan["shards"]) == [2, 2]


@pytest.mark.parametrize(("command", "why"), NOT_CUT.items())
def test_a_launcher_that_the_runtime_cannot_follow_stays_whole_even_under_inside(suite, command, why):
    plan, _ = suite.even(command=command)
    assert len(plan["shards"]) == 1
    suite.project.write(SETTINGS, f"inside: ['{command}']\n")
    plan = suite.project.plan("--shards", 2)
    assert plan["status"] == "refused" and why in plan["reason"]


def test_a_script_that_is_started_on_other_machines_is_refused(suite):
    suite.project.write("t.sh", "pytest t\n")
    suite.project.write(SETTINGS, "inside: ['mpirun *']\n")
    plan, _ = suite.even(command="mpirun --host one,two bash t.sh")
    assert plan["status"] == "refused" and "other machines" in plan["reason"]


def test_srun_is_cut_only_under_inside(suite):
    plan, _ = suite.even(command="srun -N1 -n 2 pytest t")
    assert len(plan["shards"]) == 1
    suite.project.write(SETTINGS, "inside: ['srun *']\n")
    assert len(suite.project.plan("--shards", 2)["shards"]) == 2


def test_the_files_of_ranks_stay_with_their_owners_where_shards_share(suite):
    suite.even(command=CUT[0])
    suite.project.run("balance", "--timings", "durations.json", "--shards", 2, "--share", "--write")
    planned = frozen(suite.project)[CUT[0]]
    assert planned["only"] == {unit: [owner] for unit, owner in planned["units"].items()}


@pytest.mark.parametrize("tag", ["", "[1,{}]<stdout>:", "[default{}]:", "[rank{}]: "])
def test_the_lines_of_ranks_are_read_as_one_session(project, tag):
    project.pipeline(*(command.replace(" t", f" {folder}") for command, folder in zip(CUT[::6], "tu", strict=True)))
    zero, one = tag.format(0), tag.format(1)
    lines = [(0, echo("\n".join(project.step()["commands"])))]
    for start, folder in ((0, "t"), (100, "u")):
        a, b = (f"{folder}/test_{name}.py::test_it " for name in "ab")
        lines += [
            (start + 1, f"{one}=== test session starts ===\n{zero}=== test session starts ==="),
            (start + 2, f"{zero}{a}{one}{a}{zero}PASSED [ 50%]{one}PASSED [ 50%]"),
            (start + 3, f"{tag.format(2)}=== test session starts ==="),
            (start + 32, f"{one}{b}{zero}{b}{zero}PASSED [100%]{one}PASSED [100%]"),
            (start + 100, f"{zero}=== 2 passed in 99.00s ===\n{one}=== 2 passed in 99.00s ==="),
        ]
    project.run("import", project.write("job.log", log_of(*lines)))
    tests = {name: seconds for name, seconds in project.samples().items() if "::" in name}
    assert tests == {f"{at}/test_{name}.py::test_it": [s] for at in "tu" for name, s in (("a", 30), ("b", 68))}
