"""Turns observed times into sampled future builds. It does no I/O. Start at `model.forecast`.

The model's constants were chosen together, by how well its plans did on builds that they had not seen. No separate
reason was recorded for most values, so each one says what it trades off. After changing one, run
`python benchmarks/calibration.py`. docs/internals/forecast.md has the method, and its limits.
"""
