"""The limits on a program. docs/problog.md lists them."""

FILE_MEGABYTES = 2
STEPS = 300_000
RECURSION = 6_000
"""Goals that wait for one another, and answers of one that calls itself."""
TERM_SYMBOLS = 5_000
INTEGER_BITS = 1_024
DIAGRAM_STEPS = 1_500_000
DEPTH = 90
"""Of 'and' within 'or'. A level is two of the compiler's terms."""
READABLE_INPUTS = 4_000
"""Of all gates. A query with more is written as a decision diagram, which compiles faster."""
DIAGRAM_EDGES = 60_000
