"""Counting reasoning shortcuts, showing them, and finding the cheapest fix. No torch."""

from longway.shortcuts.auditing import Audit, audit
from longway.shortcuts.comparing import compare
from longway.shortcuts.fixes import Fix, plan_collection, plan_rules
from longway.shortcuts.naming import Shortcut
from longway.shortcuts.planning import Plan, plan
from longway.shortcuts.streams import audit_stream

__all__ = [
    "Audit",
    "Fix",
    "Plan",
    "Shortcut",
    "audit",
    "audit_stream",
    "compare",
    "plan",
    "plan_collection",
    "plan_rules",
]
