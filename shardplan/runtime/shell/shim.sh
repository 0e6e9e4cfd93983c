# shellcheck shell=sh
# Stands on PATH for pytest and what starts it, to switch the runtime back on after `PYTHONPATH=src` or `env -i`.
# It sets no variable of its own, since that could change one that the user exported.
set -- "${0%/*/*}" "$@"

starts_pytest() {
  case " ${0##*/} $* " in
    *[\ /]pytest\ * | *[\ /]py.test\ * | *\ -mpytest\ * | *\ coverage\ * | *\ tox\ *) ;;
    *) return 1 ;;
  esac
}

# if docker
# else
case "${0##*/} $* " in
  docker*" exec "*) ;;
  docker*" run "*)
    echo "the command starts a container, and the plan did not know it. Run \`shardplan balance --write\`. If the" \
      "plan then still lacks the feature \`docker\`, list that under \`runtime_features\`." >"$1/sessions/fault"
    exit 78
    ;;
esac

# end
# Where the command reads these variables, none of its other programs may find the runtime in them.
if starts_pytest "$@" || { [ ! -f "$1/route/PYTHONPATH" ] && [ ! -f "$1/route/PYTEST_PLUGINS" ]; }; then
  case :${PYTHONPATH-}: in
    *":$1/path:"* | *":$1/path/:"*) ;;
    ::) export PYTHONPATH="$1/path/" ;;
    *) export PYTHONPATH="$PYTHONPATH:$1/path" ;;
  esac
  case ,${PYTEST_PLUGINS-}, in
    *,shardplan_runtime,*) ;;
    *) export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}shardplan_runtime" ;;
  esac
fi

# The shims leave PATH, or pyenv's own would find them again and again.
PATH=:$PATH:
while [ "${PATH#*":$1/shims:"}" != "$PATH" ]; do
  PATH=${PATH%%":$1/shims:"*}:${PATH#*":$1/shims:"}
done
PATH=${PATH#:}
PATH=${PATH%:}

shift
exec "${0##*/}" "$@"
