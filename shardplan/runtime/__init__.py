"""What runs in a test job, and the rules that the planner shares with it. See docs/internals/runtime.md.

Jobs get it as `shardplan_runtime`, so it has relative imports only. It needs Python 3.9, and its hooks pytest 7.0.
Only a shared step brings `share`, so the other modules import it where they need it.
"""
