"""Assigns units to shards and chooses the shard count. No I/O."""
