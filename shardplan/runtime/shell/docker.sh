# shellcheck shell=sh
# Stands on PATH for docker and docker-compose, and passes the runtime into the container of a `run`.
# Its variables have a prefix, so that they change none that the user exported.
_sp_folder=${0%/*/*}
_sp_program=${0##*/}
PATH=:$PATH:
while [ "${PATH#*":$_sp_folder/docker-shims:"}" != "$PATH" ]; do
  PATH=${PATH%%":$_sp_folder/docker-shims:"*}:${PATH#*":$_sp_folder/docker-shims:"}
done
PATH=${PATH#:}
PATH=${PATH%:}

# Whether this option's value is the next argument. Before `run` few take one, and after it most do.
takes_value() {
  case $_sp_stage:$1 in
    *:--*=*) return 1 ;;
    before:-[cfHlp] | before:--config | before:--context | before:--host | before:--log-level) return 0 ;;
    before:--tlscacert | before:--tlscert | before:--tlskey | before:--ansi | before:--env-file) return 0 ;;
    before:--file | before:--parallel | before:--profile | before:--progress | before:--project-*) return 0 ;;
    before:*) return 1 ;;
  esac
  case $1 in
    --build | --detach | --disable-content-trust | --help | --init | --interactive | --no-*) return 1 ;;
    --oom-kill-disable) return 1 ;;
    --privileged | --publish-all | --quiet* | --read-only | --remove-orphans | --rm | --service-ports) return 1 ;;
    --sig-proxy | --tty | --use-aliases | --use-api-socket) return 1 ;;
    --*) return 0 ;;
    -*[!diPqtT]?*) return 1 ;;
    *[diPqtT]) return 1 ;;
  esac
}

# Notes the variables that an option gives the container, as lines of NAME=VALUE or NAME.
note_option() {
  case $1 in
    --env | -e | -[ditT]e | -[ditT][ditT]e) _sp_given=$(printf '%s\n' "$_sp_given" "$2") ;;
    --env=* | -e=*) note_option -e "${1#*=}" ;;
    -e*) note_option -e "${1#-e}" ;;
    --env-file | --env-from-file) _sp_files=$(printf '%s\n' "$_sp_files" && cat "$2" 2>/dev/null) ;;
    --platform) _sp_platform=$2 ;;
    --pull) _sp_pull=$2 ;;
    --build) _sp_build=--build ;;
    --*=*) note_option "${1%%=*}" "${1#*=}" ;;
  esac
}

# Finds the position of `run`, and that of the image or service. It fails for any other call.
read_arguments() {
  _sp_stage=before _sp_at=0
  while [ $# -gt 0 ]; do
    _sp_at=$((_sp_at + 1))
    case $_sp_stage:$1 in
      before:compose) _sp_compose=1 ;;
      before:container | after:--) ;;
      before:run) _sp_stage=after _sp_run_at=$_sp_at ;;
      *:-*)
        if [ "$_sp_stage" = after ]; then note_option "$1" "${2-}"; fi
        if takes_value "$1" && [ $# -gt 1 ]; then
          shift
          _sp_at=$((_sp_at + 1))
        fi
        ;;
      before:*) return 1 ;;
      after:*) _sp_image=$1 && return 0 ;;
    esac
    if [ "$1" = -- ]; then _sp_dashes=1; fi
    shift
  done
  return 1
}

# Prints the variables that the image or service sets, asking the same engine and project as the user's call.
own_variables() {
  _sp_seen=0
  for _sp_argument; do
    shift
    _sp_seen=$((_sp_seen + 1))
    if [ "$_sp_seen" -lt "$_sp_run_at" ] && [ "$_sp_argument" != container ]; then set -- "$@" "$_sp_argument"; fi
  done
  if [ -n "$_sp_compose" ]; then
    "$_sp_program" "$@" run --rm --no-deps -T ${_sp_build:+"$_sp_build"} --entrypoint env "$_sp_image"
    return
  fi
  _sp_format='{{range .Config.Env}}{{println .}}{{end}}'
  if [ "$_sp_pull" != always ] && docker "$@" image inspect --format "$_sp_format" "$_sp_image"; then return; fi
  [ "$_sp_pull" != never ] && docker "$@" pull ${_sp_platform:+"--platform=$_sp_platform"} "$_sp_image" >/dev/null &&
    docker "$@" image inspect --format "$_sp_format" "$_sp_image"
}

# Prints the value that the container would have had for the name $1. A bare name takes $2, this shell's value.
value_of() {
  _sp_line=$(printf '%s\n' "$_sp_own" "$_sp_files" "$_sp_given" | grep -E "^$1(=|\$)" | tail -n 1)
  case $_sp_line in
    "$1") printf %s "$2" ;;
    *) printf %s "${_sp_line#*=}" ;;
  esac
}

_sp_compose='' _sp_given='' _sp_files='' _sp_platform='' _sp_pull='' _sp_build='' _sp_dashes=0
if [ "$_sp_program" = docker-compose ]; then _sp_compose=1; fi
read_arguments "$@" || exec "$_sp_program" "$@"
_sp_own=$(own_variables "$@" 2>/dev/null </dev/null) ||
  echo "shardplan: cannot learn whether $_sp_image sets PYTHONPATH. If it does, give that value with -e." >&2

_sp_path=$(value_of PYTHONPATH "${PYTHONPATH-}")
case $_sp_path in
  '') _sp_path=$_sp_folder/path/ ;;
  *"$_sp_folder/path"*) ;;
  *) _sp_path=$_sp_path:$_sp_folder/path ;;
esac
_sp_plugins=$(value_of PYTEST_PLUGINS "${PYTEST_PLUGINS-}")
case $_sp_plugins in
  *shardplan_runtime*) ;;
  *) _sp_plugins=${_sp_plugins:+$_sp_plugins,}shardplan_runtime ;;
esac

# The new options come last, so that they win.
_sp_seen=0
for _sp_argument; do
  shift
  _sp_seen=$((_sp_seen + 1))
  if [ "$_sp_seen" = $((_sp_at - _sp_dashes)) ]; then
    set -- "$@" -v "${_sp_folder%/*}:${_sp_folder%/*}" -e "SHARDPLAN_PATH=$_sp_folder/path"
    set -- "$@" -e "PYTHONPATH=$_sp_path" -e "PYTEST_PLUGINS=$_sp_plugins"
  fi
  set -- "$@" "$_sp_argument"
done
exec "$_sp_program" "$@"
