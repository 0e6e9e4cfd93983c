"""Plans for shards that share work as they run. docs/internals/forecast.md gives the method.

The owners are packed as for guards. The modules then build on each other in this order:

- `rules` makes the claims, with every taker that the rules allow.
- `order` sorts them, and `costs` takes off the takers whose start-up or fixture would cost more than it saves.
- `batches` joins short claims, `simulation` plays them out, and `scoring` turns that into an assignment's figures.
- `by_count` picks the best order and takers for a count. `stability` decides whether today's stay.
"""
