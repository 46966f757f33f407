"""The cases, inputs and baselines of scripts/benchmark.py."""
