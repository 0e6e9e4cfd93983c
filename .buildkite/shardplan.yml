# This package installs that plugin, which does nothing unless pytest is given --shardplan.
harmless_hooks: [shardplan/agent/pytest_plugin.py]
