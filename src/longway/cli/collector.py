"""Keeping Python's cycle collector away from what imports create."""

import gc
import sys


def spare_imports() -> None:
    """Freeze all objects before any collection that follows an import. It holds for the process.

    Modules live until the end, and yet the collector would walk through them again and again, for a
    third of the time that importing torch takes. Between imports it works as ever.
    """
    modules = 0

    def freeze_after_imports(phase: str, _: object) -> None:
        nonlocal modules
        if phase == "start" and len(sys.modules) != modules:
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_imports)
