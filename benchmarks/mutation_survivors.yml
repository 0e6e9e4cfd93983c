# The mutants that survive and change no verdict, by area, kind and function. Their kinds are model-labelled.
# Each is given by its changed line, as mutation.py prints it. docs/internals/mutation.md explains the kinds.

guards:
  equivalent:
    __init__.written:
      - 'marker = ""'
    reading.read_guards:
      - 'if (on_all := _ON_EVERY_SHARD.match(text)):'
    reading._short_guard:
      - 'for opener in "XX({XX":'
    reading._if_branches:
      - 'shards: set[int] = None'
    syntax.own_tokens:
      - 'tokens = [token for token in shell.tokens(text.rstrip("XX; XX")) if token.kind != "comment"]'
      - 'if not tokens or (tokens[0].text, tokens[-1].text) != (opener, closer):'
      - 'if not all(token.inside for token in tokens[2:-1]):'
      - 'if not all(token.inside for token in tokens[1:-2]):'
    validators._only_checks:
      - 'programs = [call.words[0] if call.words else "XXXX" for call in shell.calls(text)]'
    validators._accepted_by_case:
      - 'if not any(arm.patterns == ["*"] for arm in arms):'
  limit:
    validators._only_checks:
      - 'if not programs or not set(programs) < ONLY_DECIDE:'

ownership:
  endless:
    ownership.within:
      - 'while scope not in parts:'
      - 'scope = scope.rpartition("::")[1]'
      - 'scope = scope.partition("::")[0]'
  equivalent:
    ownership.has_positional_ids:
      - 'word[:-1] + "1" in words and re.search(r"\D0$", word)'

check:
  equivalent:
    validator.faults:
      - 'elif guarded and not any(entry.validator.counts for entry in checks):'
      - 'elif guarded and step.entries.index(checks[0]) >= step.entries.index(guarded[0]):'
    validator._accepts_exactly:
      - 'if indexes is not None and (indexes != set(range(count))):'
  wording:
    __init__._check:
      - 'yield Remark(step.line, "XXit runs on Windows, and its commands were not readXX")'
      - 'yield Fault("unreadable", step.unreadable.line, "Simplify that command.")'
      - 'yield Fault("unreadable", step.unreadable.line, message, )'
      - 'yield Fault("unreadable", step.unreadable.line, message, "XXSimplify that command.XX")'
    __init__._unknown_count:
      - 'yield Fault("unreadable", line, "Write a number.")'
      - 'yield Fault("unreadable", line, "its `parallelism` is not known here", )'
      - 'yield Fault("unreadable", line, "XXits `parallelism` is not known hereXX", "Write a number.")'
      - 'yield Fault("unreadable", line, "its `parallelism` is not known here", "XXWrite a number.XX")'
      - 'yield Remark(line, "XXits `parallelism` is not known hereXX")'
    guards._empty_shards:
      - 'named = "XX, XX".join(map(str, sorted(idle)[:_MOST_SHARDS_NAMED]))'
    guards._repeat:
      - 'return Fault("repeated-test", command.line, "Remove one of them.")'
      - 'return Fault("repeated-test", command.line, f"`{command.text}` also runs by another guard", )'
      - 'return Fault("repeated-test", command.line, f"`{command.text}` also runs by another guard", "XXRemove one of them.XX")'
    guards._faults_of_guard:
      - 'has = f"`parallelism` is {step.count}" if (step.count > 1) and False else "the step is not parallel"'
      - 'has = f"`parallelism` is {step.count}" if (step.count > 1) or True else "the step is not parallel"'
      - 'has = f"`parallelism` is {step.count}" if step.count >= 1 else "the step is not parallel"'
      - 'has = f"`parallelism` is {step.count}" if step.count > 2 else "the step is not parallel"'
      - 'has = f"`parallelism` is {step.count}" if step.count > 1 else "XXthe step is not parallelXX"'
      - 'shards = ", ".join(map(str, guard.shards)) and "none"'
      - 'shards = ", ".join(map(str, guard.shards))'
      - 'shards = "none"'
      - 'shards = "XX, XX".join(map(str, guard.shards)) or "none"'
      - 'shards = ", ".join(map(str, guard.shards)) or "XXnoneXX"'
      - 'yield Fault("guarded-setup", command.line, "Take it out of the guard.")'
      - 'yield Fault("guarded-setup", command.line, f"only some shards meet {name}", )'
      - 'yield Fault("guarded-setup", command.line, f"only some shards meet {name}", "XXTake it out of the guard.XX")'
    guards._lost_failures:
      - 'yield Fault("hidden-failure", command.line, "Let it fail by itself.")'
      - 'yield Fault("hidden-failure", command.line, message, )'
      - 'yield Fault("hidden-failure", command.line, message, "XXLet it fail by itself.XX")'
      - 'yield Fault("hidden-failure", command.line, "Put it in parentheses.")'
      - 'yield Fault("hidden-failure", command.line, message, )'
      - 'yield Fault("hidden-failure", command.line, message, "XXPut it in parentheses.XX")'
    named_jobs.faults:
      - 'yield Fault("unreadable", step.unreadable.line, "Simplify that command.")'
      - 'yield Fault("unreadable", step.unreadable.line, message, )'
      - 'yield Fault("unreadable", step.unreadable.line, message, "XXSimplify that command.XX")'
    named_jobs.partial_dependencies:
      - 'fix = f"Put `depends_on: [{''XX, XX''.join(step.keys)}]` in its place."'
    plans.faults:
      - 'yield Fault("stale-follow-up", step.follow_up.line, "XXits follow-up job no longer has the step''s set-upXX")'
    plans._mismatch:
      - 'return "XXits plan gives tests to a shard that does not run the commandXX"'
    plans._drift:
      - 'return f"{plural(len(new), ''XXfileXX'')} came and {len(gone)} went since its plan was made, so its balance is off"'
    unguarded.faults:
      - 'yield Fault("unreadable", command.line, f''Write it as `if [ "$${INDEX}" = "N" ]`.'')'
      - 'yield Fault("unreadable", command.line, message, )'
    unguarded._in_every_job:
      - 'elif shards_itself(step, command) and step.settings.shards_itself:'
      - 'elif shards_itself(step, command):'
      - 'elif step.settings.shards_itself:'
      - 'yield Remark(command.line, f"{name} runs in each of {plural(step.count, ''XXjobXX'')}, and could not be seen into")'
    unguarded._foreign_flags:
      - 'yield Fault("validator-mismatch", command.line, f"Set `parallelism`, and pass $${COUNT}.")'
      - 'yield Fault("validator-mismatch", command.line, message, )'
      - 'yield Fault("validator-mismatch", command.line, "Remove the guard.")'
      - 'yield Fault("validator-mismatch", command.line, message, )'
      - 'yield Fault("validator-mismatch", command.line, message, "XXRemove the guard.XX")'
      - 'yield Fault("validator-mismatch", command.line, "Add 1 to the index.")'
      - 'yield Fault("validator-mismatch", command.line, message, )'
      - 'yield Fault("validator-mismatch", command.line, message, "XXAdd 1 to the index.XX")'
    validator.faults:
      - 'yield Fault("validator-mismatch", line, "Move it to the top.")'
      - 'yield Fault("validator-mismatch", line, "the validator comes after a guarded command", )'
      - 'yield Fault("validator-mismatch", line, "XXthe validator comes after a guarded commandXX", "Move it to the top.")'
      - 'yield Fault("validator-mismatch", line, "the validator comes after a guarded command", "XXMove it to the top.XX")'
    variables.faults:
      - 'yield Fault("single-dollar", entry.line, f"Write $${INDEX}.")'
      - 'yield Fault("single-dollar", entry.line, f"the upload replaces ${INDEX} with nothing", )'
      - 'yield Fault("double-dollar", entry.line, f"Write ${INDEX}.")'
      - 'yield Fault("double-dollar", entry.line, message, )'
      - 'yield Fault("pinned-index", holder.line_of("env"), "Remove it from `env`.")'
      - 'yield Fault("pinned-index", holder.line_of("env"), message, )'
      - 'yield Fault("pinned-index", holder.line_of("env"), message, "XXRemove it from `env`.XX")'
    variables._dropped_variables:
      - 'yield Fault("dropped-variables", step.line_of("plugins"), "Give it `propagate-environment: true`.")'
      - 'yield Fault("dropped-variables", step.line_of("plugins"), message, )'
      - 'yield Fault("dropped-variables", step.line_of("plugins"), message, "XXGive it `propagate-environment: true`.XX")'
      - 'yield Fault("dropped-variables", dropped.line, "Make it several steps instead.")'
      - 'yield Fault("dropped-variables", dropped.line, dropped.why, )'
      - 'yield Fault("dropped-variables", dropped.line, dropped.why, "XXMake it several steps instead.XX")'

audit:
  equivalent:
    attempts._passed_then_latest:
      - 'return log.passed, max((manifest.began for manifest in log.manifests), default=1.0)'
    attempts._failed_and_came_again:
      - 'job_failed = None'
    baseline_match.hold_against:
      - 'seen = StepAudit(None, first.build)'
      - 'seen = StepAudit(first.key, None)'
    cases.check_collections:
      - 'if all(manifest.collection != whole[0].collection for manifest in whole):'
    earlier_runs._by_what_is_planned:
      - 'groups[run.first.command if run.first.names else "XXXX"].append(run)'
    parts.unfinished_tests:
      - 'if manifest.state == "passed":'
    sessions._sessions:
      - 'seen[manifest.session_key] -= 1'
      - 'seen[manifest.session_key] += 2'
    sessions._note_what_is_unproved:
      - 'self.audit.uncompared.add(None)'
    shard_log.read_shard_log:
      - 'job = replace(job, shard=None)'
    shard_log._commands_with_a_session:
      - 'for section in sections(log, log.headers, 1):'
    shards.shard_count:
      - 'counts.append(_count_in_validator(log) or 1)'
    shards._differing_plans:
      - 'planned = session.command if session.names else "XXstepXX"'
  limit:
    shard_log._shows_a_run:
      - 'return span.seconds is not None and span.seconds > _FASTEST_RUNNER_S'
  wording:
    audit.audit_step:
      - 'audit.add("no-evidence", "XXthere is no manifest and no job logXX")'
    audit._add_notes:
      - 'audit.note("XX`shardplan exec` shows names and not tests: only its runner knows which tests a name holds.XX")'
      - 'audit.note("XXLogs show only commands, as wholes, and not the tests within them.XX")'
    baseline.read_baseline:
      - 'raise InputError(None, place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")'
      - 'raise InputError("names no test", place=path, hint=None)'
      - 'raise InputError("names no test", place=path, )'
      - 'raise InputError("XXnames no testXX", place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")'
      - 'raise InputError("names no test", place=path, hint="XXGive JUnit XML, or what `pytest --collect-only -q` prints.XX")'
    baseline_match.hold_against:
      - 'first.add("no-evidence", "XXa baseline needs test ids: manifests, or logs of `pytest -v`XX")'
      - '"XXNot proved: that no test is newly skipped, since the baseline does not show which of its tests ran.XX"'
    baseline_match._compare:
      - 'audit.add("newly-skipped", f"{function} now skips {plural(newly_skipped, ''XXcaseXX'')} that ran before", function)'
    cases.check_collections:
      - 'counts = [f"{plural(count, ''XXcaseXX'')} {on_shards(shards)}" for count, shards in shards_by_count.items()]'
      - 'audit.add("different-collections", f"{function} has {''XX but XX''.join(counts)}", function)'
    cases.check_none_doubled:
      - 'audit.add("doubled-test", f"{function} has {plural(collected[function], ''XXcaseXX'')}, but {ran}", function)'
    commands.check_by_logs:
      - 'audit.add("no-evidence", "XXthe logs do not show the step''s commands; run it where its pipeline isXX")'
    commands._check_unsplit_sessions:
      - '"XXor not at all. Pass PYTEST_PLUGINS and PYTHONPATH on to eachXX"'
    results.on_shards:
      - 'return "XXon shard XX" + ", ".join(map(str, sorted(shards)))'
      - 'return "on shard " + "XX, XX".join(map(str, sorted(shards)))'
    sessions._report_lacking:
      - 'arguments = " ".join(first.args)[:_LONGEST_ARGUMENTS] and f"number {first.session}"'
      - 'arguments = " ".join(first.args)[:_LONGEST_ARGUMENTS]'
      - 'arguments = f"number {first.session}"'
      - 'arguments = "XX XX".join(first.args)[:_LONGEST_ARGUMENTS] or f"number {first.session}"'
    sessions._check_outcomes:
      - 'if manifest.tests[name].outcome != "crashed":'
      - 'if manifest.tests[name].outcome == "XXcrashedXX":'
    sessions._note_what_is_unproved:
      - 'why = "XXits manifests have format 1; `shardplan balance --write` brings the step up to dateXX"'
      - 'why = "XXit has `collect: own`XX"'
    shards.check_plans:
      - 'audit.add("different-plans", "XXthe shards ran different commands or guardsXX")'
      - 'audit.add("different-plans", f"the plan and the jobs disagree on the count: {''XX and XX''.join(map(str, counts))}")'
    shards._differing_plans:
      - 'return "XX; XX".join(f"{plan} {on_shards(shards)}" for plan, shards in plans.items())'
    unsplit_sessions.unsplit_sessions:
      - 'found[manifests[0].planned.command] = count - report.failed_imports'
