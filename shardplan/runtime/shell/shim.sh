# shellcheck shell=sh
# Stands on PATH for pytest and what starts it, and switches the runtime back on after `PYTHONPATH=src pytest` or `env -i`.
# It sets no variable of its own, since that could change one that the user exported.
set -- "${0%/*/*}" "$@"

starts_pytest() {
  case " ${0##*/} $* " in
    *[\ /]pytest\ * | *[\ /]py.test\ * | *\ -mpytest\ * | *\ coverage\ * | *\ tox\ *) ;;
    *) return 1 ;;
  esac
}

# Where the command reads these variables, none of its other programs may find the runtime in them.
if starts_pytest "$@" || { [ ! -f "$1/route/PYTHONPATH" ] && [ ! -f "$1/route/PYTEST_PLUGINS" ]; }; then
  case :${PYTHONPATH-}: in
    *":$1/path:"* | *":$1/path/:"*) ;;
    ::) export PYTHONPATH="$1/path/" ;;
    *) export PYTHONPATH="$PYTHONPATH:$1/path" ;;
  esac
  case ,${PYTEST_PLUGINS-}, in
    *,shardplan_runtime.plugin,*) ;;
    *) export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}shardplan_runtime.plugin" ;;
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
