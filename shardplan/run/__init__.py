"""What runs jobs on this machine: `run`, `exec` and `preflight`."""
