"""GPU capacity, and when each shard would run on it. Buildkite stays the scheduler: this forecasts it."""
