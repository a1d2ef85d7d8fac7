"""Counting reasoning shortcuts, showing them, and finding the cheapest fix. No torch."""

from longway.shortcuts.audits.auditing import Audit, audit
from longway.shortcuts.comparing import compare
from longway.shortcuts.plans.fixes import Fix, plan_collection, plan_rules
from longway.shortcuts.plans.planning import Plan, plan
from longway.shortcuts.problem.naming import Shortcut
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
