# shellcheck shell=sh
# Stands on PATH for pytest and what starts it, and switches the runtime back on after `PYTHONPATH=src pytest` or `env -i`.
# It sets no variable of its own, since that could change one that the user exported.
set -- "${0%/*/*}" "$@"

case :${PYTHONPATH-}: in
  *":$1/path:"* | *":$1/path/:"*) ;;
  ::) export PYTHONPATH="$1/path/" ;;
  *) export PYTHONPATH="$PYTHONPATH:$1/path" ;;
esac
case ,${PYTEST_PLUGINS-}, in
  *,shardplan_runtime.plugin,*) ;;
  *) export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}shardplan_runtime.plugin" ;;
esac

# The shims leave PATH, or pyenv's own would find them again and again.
PATH=:$PATH:
while [ "${PATH#*":$1/shims:"}" != "$PATH" ]; do
  PATH=${PATH%%":$1/shims:"*}:${PATH#*":$1/shims:"}
done
PATH=${PATH#:}
PATH=${PATH%:}

shift
exec "${0##*/}" "$@"
