"""Runs first in each Python process that a test starts.

They live for seconds, and the cycle collector takes a third of the time of their imports.
"""

import gc

gc.disable()
