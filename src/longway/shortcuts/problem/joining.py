"""One problem about all tasks of a stream."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from longway.errors import LongwayError
from longway.knowledge.diagram import UNKNOWN
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.problem.support import Support, distinct


def joined(problems: Sequence[Problem]) -> Problem:
    """Tasks with the same rules pool their rows. An assumed support stays apart if it may."""
    first = problems[0]
    only_one = first.reconstruction or first.extractor == "entangled"
    pools: dict[Hashable, list[Support]] = {}
    for support in (problem.supports[0] for problem in problems):
        key = repr(support.knowledge.tables), support.assumed and not only_one
        pools.setdefault(key, []).append(support)
    if len(pools) > 1 and only_one:
        raise LongwayError(
            "where the rules change, --stream takes neither entangled nor --reconstruction."
        )
    return replace(
        first,
        supports=[_pooled(pool) for pool in pools.values()],
        pins=list(dict.fromkeys(pin for problem in problems for pin in problem.pins)),
        marked=[marked for problem in problems for marked in problem.marked],
        priors=tuple(dict.fromkeys(text for problem in problems for text in problem.priors)),
        learnt=any(problem.learnt for problem in problems),
        uncounted=sum(problem.uncounted for problem in problems),
    )


def _pooled(pool: Sequence[Support]) -> Support:
    knowledge = pool[0].knowledge
    if len(pool) == 1:
        return pool[0]
    if any(support.assumed and support.observed is None for support in pool):
        pooled = Support(knowledge)
    elif any(support.assumed for support in pool):
        observed = np.concatenate(
            [s.with_labels if s.observed is None else s.observed for s in pool]
        )
        observed[:, knowledge.concept_slots] = UNKNOWN
        pooled = Support(knowledge, observed=distinct(observed))
    else:
        labelled = any(support.labelled for support in pool)
        rows = [s.with_labels if labelled or s.rows is None else s.rows for s in pool]
        pooled = Support(knowledge, distinct(np.concatenate(rows)), labelled)
        if any(support.least for support in pool):
            pooled = replace(pooled, least=_pooled([support.least or support for support in pool]))
    return replace(
        pooled,
        fillers=pool[0].fillers,
        left_out=sum(support.left_out for support in pool),
        strays=sum(support.strays for support in pool),
        doubts=tuple(dict.fromkeys(doubt for support in pool for doubt in support.doubts)),
    ).within_limit()
