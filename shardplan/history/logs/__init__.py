"""Reads what a job leaves: its log, its manifests and its claims record.

A log passes through `lines`, `scan`, `sections` and `job_log`, in that order.
"""
