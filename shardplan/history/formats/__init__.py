"""The kinds of file that hold timings.

To add a kind, add one module here that defines `FORMAT`, a `base.Format`.
"""
