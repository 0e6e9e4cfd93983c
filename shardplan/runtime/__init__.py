"""What runs in a test job, and the rules that the planner has in common with it. See docs/internals/runtime.md.

Jobs get it as `shardplan_runtime`, so it has relative imports only. It needs Python 3.9, and its hooks pytest 7.0.
Its core cuts pytest by a plan. All else is a feature, which only the table in session.py and the shell name.
No two modules have the same top-level name, and each imports names, so any set of them can be joined into one file.
"""
