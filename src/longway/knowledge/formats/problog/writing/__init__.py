"""From a circuit to the tables of a task."""
