# shellcheck shell=sh
# Serves shardplan_skips and shardplan_ran. For the first it exits 0 to run the command, and 10 to skip it.
set -u +e +x +f +C
action=$1 job=$2 shard=$5 count=$6 command=$7 value=$8
runtime=${3%/*}/runtime.py

refuse() {
  printf 'shardplan: %s\n' "$1" >&2
  exit 78
}

# The interpreter's own path is kept, since a shim such as pyenv's would take longer than a claim.
find_python() {
  if [ -f "$job/python" ] && read -r python <"$job/python" && [ -x "$python" ]; then return; fi
  probe='import fcntl, json, sys; assert sys.version_info >= (3, 9); print(sys.executable)'
  for name in python3 python; do
    if python=$("$name" -I -S -c "$probe" 2>/dev/null); then
      printf '%s\n' "$python" >"$job/python"
      return 0
    fi
  done
  return 1
}

say() { printf 'shardplan claim %s shard %s/%s retry %s: %s\n' "$command" "$shard" "$count" "$retry" "$1"; }

is_an_owner() {
  for owners in $(echo "$value" | tr , ' '); do
    if [ "$shard" -ge "${owners%-*}" ] && [ "$shard" -le "${owners#*-}" ]; then return 0; fi
  done
  return 1
}

# With no Python there is no store. An owner runs its commands, and a retry runs them all.
decide_with_no_python() {
  fault='the job has no Python 3.9, which sharing needs'
  if [ ! -f "$job/warned" ]; then
    echo "shardplan: warning: $fault. This shard runs its planned units, and a retry runs all." >&2
    : >"$job/warned"
  fi
  if [ "$retry" = 0 ] && ! is_an_owner; then say "left ($fault)" && exit 10; fi
  say "unclaimed ($fault)"
  echo "+++ shardplan run $command shard $shard"
}

[ -f "$3" ] || refuse "the plan $3 is missing. Run \`shardplan balance --write\`, and commit the plan."
[ -d "$job" ] || refuse "the job's temporary folder is missing. Set TMPDIR to a folder that lasts for the job."
[ -n "$shard" ] || refuse "this job has no index. Run \`shardplan balance --write\` to restore the validator."
[ -d "$job/mounted" ] || (umask 022 && mkdir "$job/mounted")

if find_python; then
  if [ ! -f "$job/shardplan_base.py" ]; then
    [ -f "$runtime" ] || refuse "$runtime is missing. Run \`shardplan balance --write\`, and commit it."
    sed '/^import pytest$/,$d' "$runtime" >"$job/shardplan_base.py"
  fi
  start='import sys; sys.path.append(sys.argv[2]); from shardplan_base import serve_the_shell as serve'
  exec "$python" -I -S -c "$start; sys.exit(serve(sys.argv[1:]))" "$@"
fi
retry=${BUILDKITE_RETRY_COUNT:-0}
if [ "$action" = skips ]; then decide_with_no_python; else echo && say "ended with $value"; fi
