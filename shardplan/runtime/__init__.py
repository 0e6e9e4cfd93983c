"""The formats and rules that the planner shares with test jobs. It needs the standard library alone."""
