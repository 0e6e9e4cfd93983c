"""Ways of sharding."""
