"""The only place that chains the stages: `run`, the demo, `inspect` and the SPCR report."""
