"""Shards that share work as they run. docs/internals/claims.md has the protocol, and why it loses no test.

- `claims` decides what a job runs, by asking the store that `stores` opens: a folder, or `redis`.
- `commands` claims for the step's shell, and `sessions` within pytest.
- `holdings` tells a manifest what a session came to hold.
"""
