"""Studies of the estimators on simulated and published data."""
