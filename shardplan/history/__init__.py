"""The store of job records, and what they say about one step."""
