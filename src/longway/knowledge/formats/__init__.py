"""The ways to state a task: TOML, DIMACS and Python functions."""
