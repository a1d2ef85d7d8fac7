"""The ways to answer a reasoner's queries. `choosing.py` picks one."""
