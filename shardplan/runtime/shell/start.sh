# shellcheck shell=sh
# Makes the folder of one command, outside the checkout, and prints what must be on PYTHONPATH.
# The folder holds all that a session needs to know, so a wrapper has only PYTHONPATH and PYTEST_PLUGINS to pass.
set -eu +x +f +C
job=$1 plan=$2 root=$3 shard=$4 count=$5 mode=$6 command=$7 shards=$8
runtime=${plan%/*}/runtime
directory=$(pwd -P)

part() { sed -n "/^# ==== $1 /,/^# ==== /p" "$runtime.${1#*.}"; }

refuse() {
  printf 'shardplan: %s\n' "$1" >&2
  exit 78
}

[ -f "$plan" ] || refuse "the plan $plan is missing. Run \`shardplan balance --write\`, and commit the plan."
[ -f "$runtime.py" ] || refuse "$runtime.py is missing. Run \`shardplan balance --write\`, and commit it."
[ -d "$job" ] || refuse "the job's temporary folder is missing. Set TMPDIR to a folder that lasts for the job."
case $job in *:*) refuse "PYTHONPATH cannot hold $job. Set TMPDIR to a folder with no colon in its name." ;; esac

case ${SHARDPLAN_MANIFEST_DIR:-} in
  /*) manifests=$SHARDPLAN_MANIFEST_DIR ;;
  *) manifests=$root/${SHARDPLAN_MANIFEST_DIR:-shardplan-manifests} ;;
esac
if [ "$mode" = split ]; then mkdir -p "$manifests" 2>/dev/null || :; fi

# A container gets `mounted`, and may run as any user. On this machine, the private folder above it keeps others out.
umask 022
mkdir -p "$job/mounted"
folder=$(mktemp -d "$job/mounted/XXXXXXXXXX")
cd "$folder"
mkdir sessions coverage shims path path/__pycache__ path/shardplan_runtime-2.dist-info
cp "$plan" plan.json
cp "$runtime.py" path/shardplan_runtime.py
sed '/^import pytest$/,$d' "$runtime.py" >path/shardplan_base.py # For a Python that may have no pytest.
part finish.sh >finish
# if combine
if [ "$mode" = split ] && grep -q '"coverage": *true' plan.json; then
  part no_coverage_reports.py >path/sitecustomize.py
fi
if [ "$mode" = combine ] && [ -d "$root/shardplan-coverage/$command" ]; then
  cp -R "$root/shardplan-coverage/$command/." downloaded
fi
# end

# A pytest whose PYTEST_PLUGINS was replaced finds the runtime by this.
printf 'Metadata-Version: 2.1\nName: shardplan-runtime\nVersion: 2\n' >path/shardplan_runtime-2.dist-info/METADATA
printf '[pytest11]\nshardplan_runtime = shardplan_runtime\n' >path/shardplan_runtime-2.dist-info/entry_points.txt
# if tox
printf '[tox]\nshardplan_runtime = shardplan_tox\n' >>path/shardplan_runtime-2.dist-info/entry_points.txt
cp path/shardplan_base.py path/shardplan_tox.py
# end

# The job may have no Python outside a container, so the plan has these words between the command's id and its text.
mkdir route
route=$(tr -d ' \t\r\n' <plan.json | sed -n "s/.*\"id\":\"$command\",//p" | sed 's/"command":.*//')
for word in PYTHONPATH PYTEST_PLUGINS plain_path; do
  case $route in *"\"$word\""*) : >"route/$word" ;; esac
done

mkdir facts
fact() { printf %s "$2" >"facts/$1"; }
fact mode "$mode"
fact command "$command"
fact shards "$shards"
fact shard "$shard"
fact count "$count"
fact root "$root"
fact directory "$directory"
fact manifests "$manifests"
fact step "${BUILDKITE_STEP_KEY-}"
fact build "${BUILDKITE_BUILD_NUMBER-}"
fact build_id "${BUILDKITE_BUILD_ID-}"
fact commit "${BUILDKITE_COMMIT-}"
fact job "${BUILDKITE_JOB_ID-}"
fact retry "${BUILDKITE_RETRY_COUNT-}"
fact queue "${BUILDKITE_AGENT_META_DATA_QUEUE-}"
fact combination "${SHARDPLAN_COMBINATION-}"
fact shared_checkout "${SHARDPLAN_SHARED_CHECKOUT-}"
fact rank_variables "$(env | grep -E '^[A-Z_]*(RANKS?|SIZE|PROCID|TASKS|TASKS_PER_NODE)=[0-9]' || :)"
# if sizes
fact mirror "${SHARDPLAN_MIRROR-}"
# end
# if reruns
fact sessions_always_run "${SHARDPLAN_SESSIONS_ALWAYS_RUN-}"
mkdir -p ../failures && chmod 777 ../failures
# end
# if share
fact pipeline "${BUILDKITE_PIPELINE_SLUG-}"
fact step_id "${BUILDKITE_STEP_ID-}"
fact share "${SHARDPLAN_SHARE-}"
: >>../claims && chmod 666 ../claims
# end

# dash drops variables with unusual names, such as bash's exported functions, so shims prefer bash.
# With -p, it reads no BASH_ENV.
interpreter=/bin/sh
if [ -x /bin/bash ]; then interpreter='/bin/bash -p'; fi
printf '#!%s\n%s\n' "$interpreter" "$(part shim.sh)" >shim
: >sessions/quiet
# if docker
printf '#!%s\n%s\n' "$interpreter" "$(part docker.sh)" >docker-shim
mkdir docker-shims
# end
cd "$directory"

# Only a program that exists gets a shim, so that `command -v` keeps telling the truth.
for name in pytest py.test python python3 coverage tox nox uv poetry pdm pipenv hatch docker docker-compose; do
  if command -v "$name" >/dev/null; then ln -s ../shim "$folder/shims/$name"; fi
done
# if docker
for name in docker docker-compose; do
  if rm "$folder/shims/$name" 2>/dev/null; then ln -s ../docker-shim "$folder/docker-shims/$name"; fi
done
# end

cd "$folder"
chmod -R a+rX .
chmod 755 ./*shim
chmod 777 sessions coverage
printf '%s\n' "$folder/path"
