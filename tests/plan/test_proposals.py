"""What `insights` and `init` propose for `needs_gpus`. All times are made up."""

import pytest
import yaml

from tests.harness import SETTINGS

TP2 = "def test_a():\n    LLM(tensor_parallel_size=2)\n"


def step_with(project, code, command="pytest tests/test_a.py"):
    project.write("tests/test_a.py", "raise SystemExit('imported')\n" + code)
    project.write("tests/test_b.py", "@multi_gpu_test(num_gpus=8)\ndef test_b(): pass\n")
    project.pipeline(command, "pytest tests/test_b.py")
    project.write(SETTINGS, "steps: {tests: {gpus: 8}}\n")


def proposed(project):
    return [proposal["needs_gpus"] for proposal in project.json("insights")["proposals"]]


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        (TP2, 2),
        ("@multi_gpu_test(num_gpus=2)\ndef test_a(): pass\ndef test_b(): LLM(tensor_parallel_size=4)\n", 4),
        ("def test_a(): LLM(tensor_parallel_size=2, pipeline_parallel_size=2)\n", 4),
        ("def test_a(): LLM(tensor_parallel_size=2)\ndef test_b(): LLM(data_parallel_size=2)\n", 2),
        ("pytestmark = pytest.mark.skipif(torch.cuda.device_count() < 2, reason='')\ndef test_a(): pass\n", 2),
        ("def test_a():\n    if torch.cuda.device_count() <= 2: pytest.skip()\n", 3),
        ("SIZES = [1, 4]\n@pytest.mark.parametrize('n', SIZES)\ndef test_a(n): LLM(tensor_parallel_size=n)\n", 4),
        ("@pytest.mark.parametrize('m, n', [(9, 1), (9, 2)])\ndef test_a(m, n): LLM(tensor_parallel_size=n)\n", 2),
        ("def run(n=1): LLM(tensor_parallel_size=n)\ndef test_a(): run(); run(4)\n", 4),
        (TP2 + "def test_b(): Server(['--tensor-parallel-size', '4'])\n", 4),
        (TP2 + "def test_b(): Server('-tp=4')\n", 4),
        (TP2 + "def test_b(): torch.ones(1, device='cuda:2')\n", 3),
        (TP2 + "@skip_if_lt_x_gpu(4)\ndef test_b(): pass\n", 4),
        (TP2 + "@pytest.mark.gpu4\ndef test_b(): pass\n", 4),
        (TP2 + "def test_b(): torch.cuda.set_device(3)\n", 4),
        (TP2 + "class TestB(TestCase):\n    @property\n    def world_size(self): return 4\n", 4),
        (TP2 + "@pytest.mark.gpus(count())\ndef test_b(): pass\n", None),
        (TP2 + "class TestB(MultiProcessTestCase): pass\n", None),
        (TP2 + "@pytest.mark.usefixtures('four')\ndef test_b(): pass\n", None),
        (TP2 + "def test_b(request): request.getfixturevalue('on_four')\n", None),
        (TP2 + "from marks import needs_four\n@needs_four\ndef test_b(): pass\n", None),
        ("def test_a(): pass\n", None),
        (TP2 + "def test_b(): LLM(tensor_parallel_size=int(os.environ['TP']))\n", None),
        (TP2 + "def test_b(): LLM(tensor_parallel_size=torch.cuda.device_count())\n", None),
        (TP2 + "@pytest.mark.parametrize('n', range(torch.cuda.device_count()))\ndef test_b(n): pass\n", None),
        (TP2 + "def test_b(size): LLM(tensor_parallel_size=size)\n", None),
        (TP2 + "def test_b(): os.environ['CUDA_VISIBLE_DEVICES'] = '2,3'\n", None),
        (TP2 + "def test_b(): ray.util.placement_group([{'GPU': 1}] * 4)\n", None),
        ("def test_a(): run({'PREFILLER_TP_SIZE': '2', 'DECODER_TP_SIZE': '2'})\n", None),
        (TP2 + "def test_b(large_server): pass\n", None),
        (TP2 + "from tests.helpers import start\ndef test_b(): start()\n", None),
        (TP2 + "def (", None),
    ],
)
def test_what_a_file_declares(project, code, gpus):
    step_with(project, code)
    fixtures = [
        "large_server(): LLM(tensor_parallel_size=8)",
        "four():\n    if device_count() < 4: pytest.skip()",
        "on_four(four): pass",
    ]
    project.write("tests/conftest.py", "".join(f"@pytest.fixture\ndef {each}\n" for each in fixtures))
    project.write("marks.py", "needs_four = pytest.mark.skipif(device_count() < 4, reason='')\n")
    project.write("tests/helpers.py", "def start(): return LLM(tensor_parallel_size=8)\n")
    assert proposed(project) == ([{"tests/test_a.py": gpus}] if gpus else [])


@pytest.mark.parametrize("start", ["TP_SIZE=4 pytest", "torchrun --nproc-per-node=4 -m pytest", "pytest -n 4"])
def test_a_command_that_may_decide_gets_none(project, start):
    step_with(project, TP2, f"{start} tests/test_a.py")
    assert proposed(project) == []


def test_the_saving_is_what_the_setting_then_gives(project):
    step_with(project, TP2)
    options = ["--budget", "20m", "--timings", project.timings({"tests/test_a.py": 12, "tests/test_b.py": 12})]
    (proposal,) = project.json("insights", *options)["proposals"]
    assert proposal["evidence"] == [{"file": "tests/test_a.py", "line": 3, "text": "LLM(tensor_parallel_size=2)"}]
    assert "would save 75 GPU-minutes" in " ".join(project.run("insights", *options).stdout.split())
    before = project.plan(*options)["gpu_minutes"]
    own = {"gpus": 8, "needs_gpus": proposal["needs_gpus"], "sizes": {2: {"agents": {"queue": "small"}}}}
    project.write(SETTINGS, yaml.safe_dump({"steps": {"tests": own}}))
    assert before - project.plan(*options)["gpu_minutes"] == pytest.approx(proposal["gpu_minutes"])
    assert proposed(project) == []


def test_init_shows_it_and_never_applies_it(project):
    step_with(project, TP2)
    assert '"tests/test_a.py": 2  # line 3' in project.run("init", "--yes").stdout
    assert "needs_gpus" not in project.read(SETTINGS) and project.step()["parallelism"] == 2
