"""SAT, MaxSAT and the model counters. The only room that imports PySAT."""
