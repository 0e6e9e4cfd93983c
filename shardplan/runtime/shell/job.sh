# shellcheck shell=sh
# A step sources this part, with SHARDPLAN_PLAN set. It runs under the step's own shell options, so the work is left to
# the later parts, each of which runs as a script of its own.

_shardplan_part() {
  sed -n "/^# ==== $1 /,/^# ==== /p" "${_shardplan_plan%/*}/runtime.sh" ||
    echo 'echo "shardplan: runtime.sh is gone. The step must not remove it." >&2; exit 78'
}

# _shardplan_run PART ARGUMENTS: no `set -x` shows the part, or the store's address.
_shardplan_run() {
  { SHARDPLAN_SHARE=${_shardplan_store-} /bin/sh -c "$(_shardplan_part "$1")" "$@" 2>&9 9>&-; } 9>&2 2>/dev/null
}

_shardplan_start() {
  SHARDPLAN_PATH=$(_shardplan_run start.sh "$_shardplan_job" "$_shardplan_plan" "$_shardplan_root" \
    "${BUILDKITE_PARALLEL_JOB-}" "${BUILDKITE_PARALLEL_JOB_COUNT-}" "$@") || return 78
  _shardplan_command=${SHARDPLAN_PATH%/*}
  # if sizes
  if [ -n "$_shardplan_is_smaller" ]; then unset -f pytest; fi
  # end
  trap '/bin/sh "$_shardplan_command/finish" "$?"; exit "$?"' EXIT
  # dash and ash skip the EXIT trap when a signal ends them.
  trap 'exit 130' INT
  trap 'exit 143' TERM
  # A variable that the command reads is left to the shims, which set it as pytest starts.
  if [ ! -f "$_shardplan_command/route/PYTHONPATH" ]; then
    if [ -n "${PYTHONPATH-}" ]; then
      export PYTHONPATH="$PYTHONPATH:$SHARDPLAN_PATH"
    elif [ -f "$_shardplan_command/route/plain_path" ]; then
      export PYTHONPATH="$SHARDPLAN_PATH"
    else
      export PYTHONPATH="$SHARDPLAN_PATH/" # The slash says that the folder stands in for an empty entry.
    fi
  fi
  if [ ! -f "$_shardplan_command/route/PYTEST_PLUGINS" ]; then
    export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}shardplan_runtime"
  fi
  PATH=$_shardplan_command/docker-shims:$_shardplan_command/shims:$PATH
  export SHARDPLAN_PATH PATH
}

# shardplan_split ID SHARDS: each pytest that this subshell starts runs this shard's part.
shardplan_split() { _shardplan_start split "$1" "$2"; }

# if combine
# shardplan_combine ID: each pytest that this subshell starts runs no test, and loads the shards' coverage.
shardplan_combine() { _shardplan_start combine "$1" ''; }

# end
# if share
_shardplan_share() {
  # The store's address may hold a password. It leaves the environment, and no `set -x` shows it.
  {
    _shardplan_store=${SHARDPLAN_SHARE-${_shardplan_store-}}
    unset SHARDPLAN_SHARE
  } 2>/dev/null
  _shardplan_run share.sh "$1" "$_shardplan_job" "$_shardplan_plan" "$_shardplan_root" \
    "${BUILDKITE_PARALLEL_JOB-}" "${BUILDKITE_PARALLEL_JOB_COUNT-}" "$2" "$3" </dev/null
}

# shardplan_skips ID OWNERS: claims the command, and succeeds if this shard need not run it.
shardplan_skips() {
  _shardplan_claimed=$1
  if _shardplan_share skips "${1-}" "${2-}"; then return 1; else [ "$?" = 10 ] || exit 78; fi
}

# shardplan_ran STATUS: records how the command that was claimed last has ended, and returns its status.
shardplan_ran() {
  _shardplan_share ran "${_shardplan_claimed-}" "${1-}" || exit 78
  return "$1"
}
# else
shardplan_skips() { echo "shardplan: this runtime cannot share. Run \`shardplan balance --write\`." >&2 && exit 78; }
# end

_shardplan_ends() {
  if [ "$?" = 0 ] || [ -z "${BUILDKITE_PARALLEL_JOB-}" ] || [ -z "$_shardplan_step" ]; then return 0; fi
  set -- "$(printf %s "${SHARDPLAN_COMBINATION-}" | sed "s/'/'\\\\''/g; s/..*/ --combination '&'/")"
  printf '%s\n' "To repeat this shard: shardplan run --step $_shardplan_step --shard $BUILDKITE_PARALLEL_JOB$1" >&2
}

_shardplan_root=$(pwd -P)
case $SHARDPLAN_PLAN in
  /*) _shardplan_plan=$SHARDPLAN_PLAN ;;
  *) _shardplan_plan=$_shardplan_root/$SHARDPLAN_PLAN ;;
esac
_shardplan_step=$(sed -n 's/.*"step": "\([^"]*\)".*/\1/p' "$_shardplan_plan" 2>/dev/null || :)
# if sizes
# A test that was added to a smaller job by hand could skip unseen.
_shardplan_is_smaller=
if [ -z "${SHARDPLAN_MIRROR-}" ] && [ -f "$_shardplan_plan" ] &&
  tr -d ' \t\r\n' <"$_shardplan_plan" | grep "\"smaller\":{[^}]*\"${BUILDKITE_PARALLEL_JOB-}\":" >/dev/null; then
  _shardplan_is_smaller=1
  pytest() {
    case " $* " in
      *' --version '* | *' --help '* | *' --collect-only '* | *' --co '*) ;;
      *) echo "shardplan: the plan of this smaller job lacks this pytest. Run \`shardplan balance --write\`." >&2 && exit 78 ;;
    esac
    command pytest "$@"
  }
fi
# end
_shardplan_job=$(mktemp -d) && _shardplan_job=$(CDPATH='' cd "$_shardplan_job" && pwd -P) || return
# A trap of the step's own comes first. With one for TERM, this shell waits until finish.sh has named the running test.
trap >|"$_shardplan_job/traps"
grep -q 'EXIT$' "$_shardplan_job/traps" || trap _shardplan_ends EXIT
grep -q 'TERM$' "$_shardplan_job/traps" || trap 'exit 143' TERM
return 0
