# shellcheck shell=sh
# The EXIT trap of a command. It passes on what the sessions left, and exits with the command's status,
# unless that would hide tests that were lost or doubled.
set +e +x +f +C
status=$1
folder=${0%/*}
cd "$folder" || exit 78
root=$(cat facts/root)

# The header opens a group, or this would be hidden in the manifests' collapsed one.
say() { printf '+++ shardplan\nshardplan: %s\n' "$*" >&2; }

fail() {
  say "$@"
  if [ "$status" = 0 ]; then status=78; fi
}

# shellcheck disable=SC2016
what_to_pass='Pass PYTEST_PLUGINS and PYTHONPATH on to pytest. Where PYTHONPATH is set anew, end it with
  ${SHARDPLAN_PATH:+:$SHARDPLAN_PATH}. A container also needs the folder $SHARDPLAN_PATH/../.. at the same path.'

# copy FILE PATH: it may replace a file that another user wrote from a container.
copy() { mkdir -p "${2%/*}" && cp "$1" "${2%/*}/.draft$$" && mv -f "${2%/*}/.draft$$" "$2"; }

# call SESSION FUNCTION: any Python will do where the session's own is in a container.
call() {
  code="from shardplan_base import *; $2(Job(Path.cwd()), Path('$1'))"
  for python in "$(cat "$1.python" 2>/dev/null)" python3; do
    if PYTHONPATH=path "$python" -S -c "$code" 2>/dev/null; then return; fi
  done
}

for started in sessions/*.python; do
  [ -f "$started" ] || continue
  session=${started%.python}
  if [ -f "$session.finished" ] && ! grep -q '"crashed"' "$session.json"; then continue; fi
  # if share
  if [ -f "$session.decisions" ]; then call "$session" complete_holdings; fi
  # end
  call "$session" report_unfinished >>stopped
done
# if ranks
if [ -f sessions/ranks ]; then call "sessions/$(cat sessions/ranks)" join_ranks; fi
# end

sessions=0 unfinished=0
for claim in sessions/*.claim; do
  [ -f "$claim" ] || continue
  session=${claim%.claim}
  sessions=$((sessions + 1))
  if [ ! -f "$session.finished" ]; then unfinished=1; fi
  [ -f "$session.log" ] || continue
  echo && cat "$session.log"
  copy "$session.json" "$(cat facts/manifests)/$(cat "$session.name")" 2>/dev/null ||
    say "no manifest in $(cat facts/manifests); set SHARDPLAN_MANIFEST_DIR to a folder that can be written."
done

# The Python part makes the same search before each pytest.
set -- sessions/*.running
if [ ! -f "$1" ] && [ "$sessions" != 0 ] && [ ! -f sessions/stray ] && [ ! -s facts/shared_checkout ]; then
  find "$root" -maxdepth 7 -name .git -prune -o -path '*/.pytest_cache/v/cache/nodeids' -newer sessions/quiet -print \
    >sessions/stray 2>/dev/null
fi

# if sizes
# A script's sessions may each select some of a file's cases, so only all of them together can lack one.
set -- sessions/*.lacking
if [ "$status" = 0 ] && [ -f "$1" ] && [ ! -f sessions/fault ]; then
  cat sessions/*.cases >sessions/cases
  lacking=$(cat "$@" | grep -vxFf sessions/cases | cut -f 1 | sort -u | head -n 5)
  if [ -n "$lacking" ]; then printf '%s %s' "$lacking" "$(cat sessions/lacks)" >sessions/fault; fi
fi

# end
if [ -f sessions/fault ]; then
  status=0
  fail "$(cat sessions/fault)"
elif [ "$sessions" = 0 ]; then
  fail "no pytest session of this command reported. If one ran, it was not split. $what_to_pass"
elif [ -s sessions/stray ]; then
  fail "a pytest ran without the runtime, so every shard ran all of it. It wrote $(head -n 1 sessions/stray)." \
    "$what_to_pass If something else wrote that file, set SHARDPLAN_SHARED_CHECKOUT=1."
elif [ "$unfinished" = 1 ]; then
  fail "a pytest session never finished, so some of its tests may not have run. Its manifest shows how far it got."
# if reruns
elif [ "$status" = 0 ] && [ -f sessions/doubt ]; then
  fail "$(cat sessions/doubt)"
# end
elif [ "$status" != 0 ] && [ ! -f sessions/failed ]; then
  say "the command failed, but no pytest session that reported did." \
    "Another may have failed to import shardplan_runtime. $what_to_pass"
elif [ "$status" != 0 ]; then
  echo "+++ shardplan: the command failed with status $status" >&2
fi
if [ -s stopped ]; then sort -u stopped >&2; fi

# if combine
# Only a command that passed leaves its coverage, so a failed attempt's data is never combined.
if [ "$status" = 0 ]; then
  for data in coverage/*; do
    [ -f "$data" ] || continue
    copy "$data" "$root/shardplan-coverage/$(cat facts/command)/${data##*/}" ||
      fail "cannot save coverage data in $root."
  done
fi
# end

cd / && rm -rf "$folder" 2>/dev/null
exit "$status"
