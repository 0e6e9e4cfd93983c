import pytest

from shardplan import shell
from shardplan.safety.roles import classify

TESTS = """
pytest -v -s tests/a.py
py.test
A=1 B="x y" python3.12 -u -m pytest tests -k "a and b"
timeout -s KILL 10m uv run --with x pytest
env -u A B=1 .venv/bin/pytest
coverage run -m pytest
python -m torch.distributed.run x.py
torchrun --nproc-per-node=4 x.py | grep 'passed'
python3 examples/offline/chat.py --model m
bash -x tests/v1/run_accuracy.sh
python tests/check_output.py
./scripts/run_tests.sh
go test ./...
cargo nextest run
npm run test:unit
make -j4 test
bundle exec rspec
python manage.py test
find tests -name 'test_*.py' -print0 | xargs -0 -n1 -I{} pytest '{}'
(cd sub && pytest)
bash -c 'cd sub && pytest'
for f in a b; do pytest $$f; done
pytest a && pytest b
""".strip().splitlines()

SETUP = """
export A=$$(pwd) B="pytest x"
A=1
cd tests
source .venv/bin/activate
set -euo pipefail
pip install pytest pytest-xdist
uv pip install --system -e tests/plugins/x
python -m pip uninstall -y x
apt-get update && apt-get install -y curl
pip freeze | grep -E 'torch'
nvidia-smi
pytest --version
echo "pytest a && pytest b"
bash .buildkite/scripts/check-test-deps.sh
bash tools/install_codec.sh || exit 1
python3 -c "import torch; print(torch.__version__)"
npm ci
mkdir -p tests/out
""".strip().splitlines()

UNCLEAR = """
./run.sh
make
python benchmarks/speed.py
docker run image pytest
bash tests/install_deps.sh
cd tests && pytest
export A=1; pytest
exec pytest
source tests/run_tests.sh
pip install x && pytest
python -c "import pytest; pytest.main()"
OUT=$$(pytest a)
$$RUNNER tests
""".strip().splitlines()


@pytest.mark.parametrize(
    ("command", "role"),
    [(c, role) for role, listed in (("test", TESTS), ("setup", SETUP), ("unclear", UNCLEAR)) for c in listed],
)
def test_role(command, role):
    assert classify(command).role == role


def test_reading_a_file_is_set_up_only_before_the_tests():
    assert classify("cat report.xml").role == "setup"
    assert classify("cat report.xml", after_a_test=True).role == "unclear"


def test_statements_keep_constructs_whole():
    script = "a \\\n b # note\nif x; then\n y\nfi\ncat <<EOF\npytest (\nEOF\nc &&\n d\ncase $x in\n a|b) e;;\nesac\n"
    assert [script[start:end] for start, end in shell.statements(script)] == [
        "a \\\n b",
        "if x; then\n y\nfi",
        "cat <<EOF\npytest (\nEOF",
        "c &&\n d",
        "case $x in\n a|b) e;;\nesac",
    ]


@pytest.mark.parametrize(
    ("command", "needs_errexit"),
    [("a; b", True), ("a\nb", True), ("(a; b)", True), ("a && b", False), ("a;", False), ("a 'x; y' | b", False)],
)
def test_is_sequence(command, needs_errexit):
    assert shell.is_sequence(command) is needs_errexit


@pytest.mark.parametrize("command", ["echo 'a", "if a; then b", "a )", "(" * 100 + ")" * 100, "$(" * 100])
def test_broken_shell_is_named(command):
    with pytest.raises(shell.ShellSyntaxError):
        shell.tokens(command)
