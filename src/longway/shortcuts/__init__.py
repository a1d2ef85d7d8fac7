"""Counting reasoning shortcuts, showing them, and finding the cheapest fix. No torch."""

# The names that are not in `__all__` are for longway's other packages, and are not public.
from longway.shortcuts.audits.auditing import audit
from longway.shortcuts.audits.auditing import audit_problem as audit_problem
from longway.shortcuts.audits.learnt import MajorityMap as MajorityMap
from longway.shortcuts.audits.map_check import MapCheck
from longway.shortcuts.audits.result import Audit, ValueStatus
from longway.shortcuts.audits.transfer import Transfer
from longway.shortcuts.comparing import Comparison, compare
from longway.shortcuts.diagnosing import Diagnosis, diagnose
from longway.shortcuts.plans.adding_rules import plan_rules
from longway.shortcuts.plans.collecting import plan_collection
from longway.shortcuts.plans.fixes import Fix
from longway.shortcuts.plans.planning import Plan, plan
from longway.shortcuts.problem.clock import Clock as Clock
from longway.shortcuts.problem.clock import OutOfReachError as OutOfReachError
from longway.shortcuts.problem.clock import OutOfTimeError as OutOfTimeError
from longway.shortcuts.problem.naming import Shortcut
from longway.shortcuts.problem.posing import of_encoders as of_encoders
from longway.shortcuts.problem.posing import pose as pose
from longway.shortcuts.problem.problem import Problem as Problem
from longway.shortcuts.problem.support import Support as Support
from longway.shortcuts.problem.unshown import shown_rows as shown_rows
from longway.shortcuts.readings.layouts import Tables as Tables
from longway.shortcuts.readings.naming import better_names as better_names
from longway.shortcuts.readings.naming import named_to_fit as named_to_fit
from longway.shortcuts.readings.posterior import Posterior as Posterior
from longway.shortcuts.readings.posterior import applied as applied
from longway.shortcuts.readings.rivals import Readings as Readings
from longway.shortcuts.readings.tallies import SLIP as SLIP
from longway.shortcuts.readings.tallies import Evidence as Evidence
from longway.shortcuts.readings.tallies import taught_outputs as taught_outputs
from longway.shortcuts.streams import StreamAudit, audit_stream

__all__ = [
    "Audit",
    "Comparison",
    "Diagnosis",
    "Fix",
    "MapCheck",
    "Plan",
    "Shortcut",
    "StreamAudit",
    "Transfer",
    "ValueStatus",
    "audit",
    "audit_stream",
    "compare",
    "diagnose",
    "plan",
    "plan_collection",
    "plan_rules",
]
