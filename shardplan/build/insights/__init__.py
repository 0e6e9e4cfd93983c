"""Where a build's time goes, what got slower, and what a faster build costs."""
