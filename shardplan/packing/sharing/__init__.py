"""Plans for shards that share work as they run."""
