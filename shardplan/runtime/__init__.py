"""What runs in a test job, and the rules that the planner has in common with it. See docs/internals/runtime.md.

Jobs get it as two files, which `pipeline/joining.py` joins from the core and the features that their plans use. So no
two modules have the same top-level name, and each imports names. It needs Python 3.9, and its hooks pytest 7.0.
"""
