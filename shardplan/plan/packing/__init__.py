"""Assigns units to shards and chooses the shard count. It does no I/O.

Start at `count.choose`. The modules build on each other in this order:

- `problem` holds the input, and `scoring` works out the figures of an assignment.
- `blocks` and `apart` apply the user's rules. A block is one unit, or several that must share a shard.
- `prepared` sizes the blocks. `draft`, `changes` and `improve` move them between shards.
- `by_count` packs a given number of shards. `fewest` finds the number, and `binds` says why none passes.
- `stability` decides whether the present assignment stays, and `repair` changes it by few moves.
- `sharing` adds the claims and their figures, where shards share work.

An array named `shard_of` gives the shard of each block.
"""
