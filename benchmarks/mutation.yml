# The code that mutation.py mutates, and the tests that must notice.

mutmut:
  source_paths: [shardplan]
  # A string is changed in one way. Changing its case as well would only repeat that.
  disable_mutation_types: [string.lower, string.upper]
  do_not_mutate_patterns: ['^\s*message = ']
  track_dependencies: false
  use_git_change_detection: false
  timeout_constant: 10.0
  timeout_multiplier: 4.0

areas:
  guards:
    sources: [shardplan/sharding/guards/*.py]
    tests: [tests/sharding/test_guards_*.py]
    planted:
      - name: a test that changes the shell's state gets no subshell
        file: shardplan/sharding/guards/writing.py
        old: " or isolate"
        new: ""

  ownership:
    sources: [shardplan/runtime/ownership.py]
    tests: [tests/runtime/test_owners.py]
    planted:
      - name: a new case goes by its own hash, and not its function's
        file: shardplan/runtime/ownership.py
        old: _by_hash(function_of(inside),
        new: _by_hash(inside,

  check:
    sources: [shardplan/verify/check/*.py]
    tests: [tests/verify/test_check_rules_*.py]

  audit:
    sources:
      - shardplan/verify/attempts.py
      - shardplan/verify/audit.py
      - shardplan/verify/baseline.py
      - shardplan/verify/baseline_match.py
      - shardplan/verify/cases.py
      - shardplan/verify/commands.py
      - shardplan/verify/earlier_runs.py
      - shardplan/verify/matrix.py
      - shardplan/verify/parts.py
      - shardplan/verify/results.py
      - shardplan/verify/sessions.py
      - shardplan/verify/shard_log.py
      - shardplan/verify/shards.py
      - shardplan/verify/unsplit_sessions.py
    tests: [tests/verify/test_audit_rules_*.py]
    planted:
      - name: a shard may pass without running a test
        file: shardplan/verify/sessions.py
        old: self.audit.add("missing-test", f"{name} was shard {shard}'s, which passed without running it", name)
        new: pass
      - name: the plan and the jobs may disagree on the count
        file: shardplan/verify/shards.py
        old: "elif len(counts) > 1:"
        new: "elif False:"
