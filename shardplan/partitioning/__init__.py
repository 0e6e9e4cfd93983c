"""Splits weights among a fixed number of shards. It knows nothing of forecasts, rules or budgets."""
