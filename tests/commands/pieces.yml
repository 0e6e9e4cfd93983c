# The pieces that random steps are built from, by kind. tests/commands/random_steps.py puts them together.
#
# In a piece, @1 and @2 name its tests, and @n keeps its files apart from another piece's. The `go` on the PATH records
# each call, prints PASS or FAIL, and fails for the test that is chosen to. `./publish` records a publication.
#
# An `ordinary` piece must be sharded when it stands with plain tests. Any other may also be refused.
# A piece's `first` commands open the step, and its `last` ones close it.

scripts:
  plain:
    ordinary: true
    commands: [go test @1]
  either:
    ordinary: true
    commands: [go test @1 || go test @2]
  script with an argument:
    ordinary: true
    commands: [./@n.sh @1, ./@n.sh @2]
    files:
      "@n.sh": |
        set -eu
        cd "$(dirname "$0")"
        if [ $# = 0 ]; then echo usage; exit 2; fi
        mkdir -p reports
        if [ -n "${VERBOSE:-}" ]; then set -x; fi
        go test "$1" > "reports/$1.log"
  nested scripts:
    ordinary: true
    commands: [sh @n.sh]
    files: {"@n.sh": ./@n-inner.sh, "@n-inner.sh": go test @1}
  set-up script:
    ordinary: true
    commands: [./@n.sh, go test @1 @n-*.data, go test @2 @n-*.data]
    files: {"@n.sh": touch @n-1.data}
  set-up with test in its name:
    commands: [./test-data-@n.sh, go test @1 @n-*.data, go test @2 @n-*.data]
    files: {test-data-@n.sh: touch @n-1.data}
  set-up in name only:
    ordinary: true
    commands: [./setup-@n.sh]
    files: {setup-@n.sh: go test @1}
  folder that a later test writes to:
    commands: [mkdir -p @n-out && go test @1, go test @2 > @n-out/log]
  branch that builds through another script:
    commands: [./@n.sh build, ./@n.sh test]
    files:
      "@n.sh": case $1 in build) ./@n-build.sh;; test) go test @1 @n-*.data;; esac
      "@n-build.sh": touch @n-1.data
  branch by an and-list:
    commands: [./@n.sh build, ./@n.sh test]
    files: {"@n.sh": "test $1 = build && touch @n-1.data && exit\ngo test @1 @n-*.data"}
  branch by an early exit:
    commands: [./@n.sh build, ./@n.sh test]
    files: {"@n.sh": "if [ $1 = test ]; then go test @1 @n-*.data; exit; fi\ntouch @n-1.data"}
  branch within a function:
    commands: [./@n.sh build, ./@n.sh test]
    files: {"@n.sh": "main() {\nif [ $1 = test ]; then go test @1 @n-*.data; else touch @n-1.data; fi\n}\nmain $1"}
  branch that judges the others:
    commands: [./@n.sh @1, ./@n.sh report]
    files: {"@n.sh": "if [ $1 = report ]; then ! grep FAIL @n.log; else go test $1 >> @n.log || true; fi"}
  script that an earlier command writes:
    commands: ["echo 'go test @1' > @n.sh", sh @n.sh]
    files: {"@n.sh": echo placeholder}
  tests behind eval and a substitution:
    commands: [eval "go test @1", 'echo "$$(go test @2)"']
  program that hands over:
    commands: [git submodule foreach go test @1]
    files: {bin/git: shift 2; exec "$@"}
  import that tests:
    commands: [python3 -S -c 'import @n']
    files: {"@n.py": "import os\nassert not os.system('go test @1')"}

tasks:
  make pattern:
    ordinary: true
    commands: [make -f @n.mk test-@1, make -f @n.mk test-@2]
    files: {"@n.mk": "test-%:\n\tgo test $*"}
  make with a shared build:
    ordinary: true
    last: [make -f @n.mk @1, make -f @n.mk @2]
    files: {"@n.mk": "@n.data:\n\ttouch $@\n@1 @2: @n.data\n\tgo test $@ @n.dat*"}
  make pattern for a folder:
    commands: [make -f @n.mk @n-folder]
    files: {"@n.mk": "%-folder: FORCE\n\tgo test @1\nFORCE:", "@n-folder/file": ""}
  make default that the environment overrides:
    commands: [RUN='go test' make -f @n.mk]
    files: {"@n.mk": "RUN ?= echo\nall:\n\t$(RUN) @1"}
  make conditional:
    commands: [make -f @n.mk MODE=build, make -f @n.mk MODE=test]
    files: {"@n.mk": "all:\nifeq ($(MODE),build)\n\ttouch @n-1.data\nelse\n\tgo test @1 @n-*.data\nendif"}
  make stamp:
    commands: [make -f @n.mk a, make -f @n.mk b]
    files: {"@n.mk": "@n.ok:\n\tgo test @1\n\ttouch $@\na b: @n.ok\n\tgo test @2 $@"}
  make in one shell:
    commands: [make -f @n.mk]
    files: {"@n.mk": ".ONESHELL:\nall:\n\tcd @n\n\t./@n.sh", "@n/@n.sh": go test @1, "@n.sh": echo nothing}
  make that tests as it reads its file:
    commands: [make -f @n.mk]
    files: {"@n.mk": "RESULT := $(shell go test @1)\nall:\n\ttrue"}
  install that tests:
    commands: [npm ci]
    files: {package.json: '{"scripts": {"prepare": "go test @1"}}', bin/npm: go test @1}
  cmake target:
    commands: [cmake --build . --target test]
    files: {bin/cmake: go test @1}
  # The real npm, tox and nox are slow to start, so each piece brings one that does what its file says.
  npm scripts:
    ordinary: true
    commands: [npm run @1, npm run @2]
    files: {package.json: '{"scripts": {"@1": "go test @1", "@2": "go test @2"}}', bin/npm: go test $2}
  npm test that runs other scripts:
    last: [npm test]
    files:
      package.json: '{"scripts": {"test": "run-s unit ship", "unit": "go test @1", "ship": "./publish"}}'
      bin/npm: go test @1 && ./publish
  tox environments:
    ordinary: true
    commands: [tox -e @1, tox -e @2]
    files: {tox.ini: "[testenv]\ncommands = go test {envname}", bin/tox: go test $2}
  tox environment from a variable:
    last: [TOXENV=ship tox]
    files: {tox.ini: "[testenv]\ncommands = go test\n[testenv:ship]\ncommands = ./publish", bin/tox: ./publish}
  nox tags:
    commands: [nox -t build, nox -t test]
    files:
      bin/nox: if [ $2 = build ]; then touch @n-1.data; else go test @1 @n-*.data; fi
      noxfile.py: |
        from nox import session
        @session(tags=["build"])
        def data(session):
            session.run("touch", "@n-1.data")
        @session(tags=["test"])
        def unit(session):
            session.run("sh", "-c", "go test @1 @n-*.data")

hooks:
  runner that shards by the index:
    ordinary: true
    commands: [jest @1, jest @2]
    files: {bin/jest: '[ "${BUILDKITE_PARALLEL_JOB:-0}" != 0 ] || go test $1'}
  hook that sets up:
    ordinary: true
    commands: [go test @1 $$FROM_HOOK]
    files: {.buildkite/hooks/pre-command: "export FROM_HOOK=yes\nenv | sort > /dev/null"}
  hook that sources a reader of the index:
    commands: &by-part [jest @1, jest @2]
    files:
      .buildkite/hooks/pre-command: . ./@n.sh
      "@n.sh": export PART=$BUILDKITE_PARALLEL_JOB
      bin/jest: &jest-by-part '[ "${PART:-0}" != 0 ] || go test $1'
  hook that evaluates a program's output:
    commands: *by-part
    files:
      .buildkite/hooks/pre-command: eval "$(ci-env)"
      bin/ci-env: echo export PART=$BUILDKITE_PARALLEL_JOB
      bin/jest: *jest-by-part
  hook that saves the environment:
    commands: *by-part
    files:
      .buildkite/hooks/pre-command: env | sort > job.env
      bin/jest: grep -q _JOB=1 job.env || go test $1
  hook that overrides a variable:
    commands: [$$RUN_@n @1]
    env: {RUN_@n: echo}
    files: {.buildkite/hooks/pre-command: export RUN_@n="go test"}
  hook that tests:
    files: {.buildkite/hooks/pre-command: go test @1}
  hook that publishes:
    files: {.buildkite/hooks/post-command: '[ "$BUILDKITE_COMMAND_EXIT_STATUS" != 0 ] || ./publish'}
  hook for this step:
    files: {.buildkite/hooks/post-command: 'if [ "$BUILDKITE_STEP_KEY" = tests ]; then ./publish; fi'}
  set-up that exports the shell's variables:
    commands: ["export $$(set | grep ^BUILDKITE_P | cut -d= -f1) A=1", jest @1, jest @2]
    files: {bin/jest: '[ "${BUILDKITE_PARALLEL_JOB:-0}" != 0 ] || go test $1'}

state:
  variable that changes:
    ordinary: true
    commands: [export V_@n=1, go test @1 $$V_@n, export V_@n=2, go test @2 $$V_@n]
  runner in a variable:
    ordinary: true
    commands: [GO_@n="go test", $$GO_@n @1, $$GO_@n @2]
  variable that overrides the step's:
    commands: [. ./@n.sh, $$RUN_@n @1]
    env: {RUN_@n: echo}
    files: {"@n.sh": RUN_@n="go test"}
  function:
    ordinary: true
    commands: ['run_@n() { local name; name=$$1; go test "$$name"; }', run_@n @1, run_@n @2]
  sourced function:
    ordinary: true
    commands: [. ./@n.sh, run_@n @1, run_@n @2]
    files: {"@n.sh": "run_@n() {\ngo test $1 || return 1\n}"}
  function that counts:
    commands: [F_@n=0, 'run_@n() { go test $$1 || F_@n=1; }', run_@n @1, run_@n @2]
    last: ["[ $$F_@n = 0 ]"]
  counter:
    commands: [F_@n=0, go test @1 || F_@n=1, go test @2 || F_@n=1]
    last: ["[ $$F_@n = 0 ]"]
    settings: {tests: ["*F_@n=1"]}
  status on the next line:
    commands: [set +e, go test @1, "S_@n=$$?", set -e]
    last: ["[ $$S_@n = 0 ]"]
  failures that are ignored:
    ordinary: true
    commands: [set +e, go test @1, set -e]
  folders:
    ordinary: true
    commands: [cd @n, ./run.sh, cd -, ./@n/run.sh again, (cd @n && go test @2)]
    files: {"@n/run.sh": go test @1 $1}
  folder stack:
    ordinary: true
    needs_bash: true
    commands: [pushd @n, popd, ./@n.sh]
    files: {"@n/@n.sh": echo nothing, "@n.sh": go test @1}
  folder that may not be entered:
    commands: ["if [ -n \"$$UNSET\" ]; then cd @n; fi", ./@n.sh]
    files: {"@n/@n.sh": echo nothing, "@n.sh": go test @1}
  program of the checkout on the PATH:
    ordinary: true
    commands: ["export PATH=$$PWD/@n/bin:$$PATH", seq]
    files: {"@n/bin/seq": go test @1}
  one log for each:
    ordinary: true
    commands: [go test @1 > @n.log; grep PASS @n.log, go test @2 > @n.log; grep PASS @n.log, rm -f @n.log]
  output that the next test takes:
    commands: [go test @1 > @n.log, go test @2 $$(cat @n.log)]
  output that a function takes:
    commands: ['run_@n() { go test $$1 $$(cat @n.log); }', go test @1 > @n.log, run_@n @2]
  wrapper that changes the folder:
    commands: [env -C @n ./@n.sh]
    files: {"@n/@n.sh": go test @1, "@n.sh": echo nothing}
  output that lets the next test run:
    commands: [go test @1 | tee @n.log, "if [ -f @n.log ]; then go test @2; fi"]
  output that is removed:
    commands: [go test @1 > @n.log, rm @n.log]
  marker of failure:
    commands: [go test @1 || touch @n.bad, go test @2 || touch @n.bad; test ! -f @n.bad]
  exit with another call's status:
    commands: ["go test @1 || { echo giving up; exit; }"]
  background tests:
    ordinary: true
    commands: [go test @1 &, go test @2 &, wait]
  background test by its number:
    needs_bash: true
    commands: [go test @1 &, wait %%]
  trap that tidies up:
    ordinary: true
    first: ["tidy() { rm -rf scratch; }", trap tidy EXIT]
  trap whose function changes:
    first: ["finish() { :; }", trap finish EXIT, "finish() { [ $$? != 0 ] || ./publish; }"]
  trap that hides a failure:
    first: [trap 'exit 0' EXIT]
    last: [./publish]
    settings: {after: [./publish]}

trailing:
  tidying up:
    ordinary: true
    last: [echo done, rm -rf scratch]
  after:
    ordinary: true
    first: [export VERSION=1]
    last: [./publish $$VERSION, echo published]
    settings: {after: [./publish *]}
  after, with failures ignored:
    first: [set +e]
    last: [./publish]
    settings: {after: [./publish]}
  after, of a test's output:
    commands: [go test @1 > @n.log]
    last: [./publish @n.log $$(cat @n.log)]
    settings: {after: [./publish *]}
  publishing:
    last: [./publish]
  sourced publishing:
    last: [. ./publish]
  publishing in a here-document:
    last: ["sh <<END\n./publish\nEND"]
  publishing joined to the last test:
    last: [go test @1 && ./publish]
  request joined to the last test:
    last: [go test @1 && wget release]
    files: {bin/wget: ./publish}
  publishing through a known tool:
    last: [git lfs push]
    files: {bin/git: ./publish}
  publishing from a Python runner:
    last: [python3 -S @n.py]
    files:
      "@n.py": "import os, pytest\nif not pytest.main():\n    print('publish', file=open(os.environ['RAN'], 'a'))"
      pytest.py: "import os\ndef main(): return os.system('go test @1')"

# These run the real pytest, on two test files that each record a case of @1 and of @2. A piece's `test_x` is added to the
# first file, and its `times` are those of that file's tests, which tempt a plan to part it.
pytest:
  conftest that shards by the index:
    ordinary: true
    conftest: |
      import os
      def pytest_collection_modifyitems(items):
          items[:] = items[int(os.getenv("BUILDKITE_PARALLEL_JOB", 0)) :: int(os.getenv("BUILDKITE_PARALLEL_JOB_COUNT", 1))]
  conftest that keeps the first few:
    ordinary: true
    conftest: |
      def pytest_collection_modifyitems(items):
          items.reverse()
          del items[3:]
  conftest that trims after collection:
    conftest: |
      def pytest_collection_finish(session):
          del session.items[3:]
  conftest that tidies up and prints:
    ordinary: true
    conftest: |
      import shutil
      def pytest_sessionfinish(session):
          shutil.rmtree("scratch", ignore_errors=True)
      def pytest_terminal_summary(terminalreporter):
          terminalreporter.write_line("done")
  conftest that publishes:
    conftest: |
      import os
      def pytest_sessionfinish(exitstatus):
          if exitstatus == 0:
              print("publish", file=open(os.environ["RAN"], "a"))
  conftest that publishes from the summary:
    conftest: |
      import os
      def pytest_terminal_summary(terminalreporter):
          if "failed" not in terminalreporter.stats:
              print("publish", file=open(os.environ["RAN"], "a"))
  conftest that limits a total:
    conftest: |
      calls = []
      def pytest_runtest_call(item):
          calls.append(item)
      def pytest_sessionfinish(session):
          if len(calls) > 3:
              session.exitstatus = 1
  test that counts the collection:
    test_x: |
      def test_count(request):
          print("saw", len(request.session.items), file=open(os.environ["RAN"], "a"))
  file that works step by step:
    ordinary: true
    times: {test_first: 900, test_second: 900}
    test_x: |
      made = []
      def test_first():
          made.append(1)
      def test_second():
          if not made:
              pytest.skip("nothing was made")
          print("@n second", file=open(os.environ["RAN"], "a"))
  file whose test spoils the next:
    ordinary: true
    times: {test_first: 900, test_second: 900}
    test_x: |
      cache = []
      def test_first():
          cache.append(1)
      def test_second():
          assert not cache
  file that may be parted:
    ordinary: true
    times: {"test_it[@1]": 900, "test_it[@2]": 900}
    settings: {split_within: ["@n/test_x.py"]}
  default for PYTHONPATH in a script:
    ordinary: true
    commands: [./@n.sh]
    settings: {inside: [./@n.sh]}
    test_x: &needs-src pytest.importorskip("@n_source")
    files: {"@n.sh": "PYTHONPATH=${PYTHONPATH:-@n-src} pytest -q @n", "@n-src/@n_source.py": ""}
  default for PYTHONPATH in the command:
    commands: ["PYTHONPATH=$${PYTHONPATH:-@n-src} pytest -q @n"]
    test_x: *needs-src
    files: {"@n-src/@n_source.py": ""}
  default for PYTEST_PLUGINS in a Makefile:
    commands: [make -f @n.mk]
    settings: {inside: [make -f @n.mk]}
    files:
      "@n.mk": "export PYTEST_PLUGINS ?= @n_plugin\nall:\n\tpython -m pytest -q @n"
      "@n_plugin.py": "def pytest_collection_modifyitems(items):\n    del items[3:]"
