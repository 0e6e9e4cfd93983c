"""Shards that share work as they run. docs/internals/claims.md has the protocol, and why it loses no test.

- `store` is the interface that `folder_store` and `redis_store` offer.
- `shard` is one job's view of the store, and `claims` decides what that job runs.
- `commands` serves the step's shell, and keeps the `record`.
- `taker` and `holdings` serve a pytest session.
"""
