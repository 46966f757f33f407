"""The cases of scripts/validate.py. Each takes `indices` and a scratch folder, and yields its `Result`s."""
