"""Turns observed times into sampled builds. No I/O."""
