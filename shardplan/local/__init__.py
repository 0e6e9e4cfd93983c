"""`shardplan run --all`: all of a step's shards, side by side on this machine."""
