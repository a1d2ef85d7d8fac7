"""What a data table says about the support: which labels each vector is really trained with.

A row rarely says which vector it shows. It *fits* every vector that agrees with its cells. All that
is concluded here holds even if the support is only a sample of the data's vectors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.knowledge import Knowledge, deadline
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.problem.support import Support, distinct, row_numbers
from longway.tables.consistency import implied
from longway.tables.rows import named, spell

_MOST_COMPARISONS = 20_000_000  # patterns of blank cells, times rows of the support
_MOST_IMPLYING = 200_000_000  # rows, times edges of the rules
_UNSAID = "the labels do not say which combinations of concepts the data has"
Indices = NDArray[np.int64]


class Observed(NamedTuple):
    support: Support
    vectors: Rows
    """The data's rows, with their concepts filled in where those are certain."""


def without_support(knowledge: Knowledge, rows: Rows, *, noisy: bool) -> Observed:
    """The rows' own vectors if each fits only one, or else all vectors that fit some row.

    Args:
        noisy: some rows contradicted the rules, so that the labels of the others may be wrong too.
    """
    concepts = len(knowledge.concept_slots)
    annotated = bool((rows[:, :concepts] != UNKNOWN).all())
    filled = rows if annotated else _all_implied(knowledge, rows)
    if filled is not None:
        vectors = np.hstack([filled[:, :concepts], rows[:, concepts:]])
        support = Support(knowledge, distinct(vectors), labelled=True)
        if noisy and not annotated:
            doubt = "the combinations were worked out from labels of which some are wrong"
            support = replace(support, doubts=(doubt,))
        return Observed(support, vectors)
    observed = rows.copy()
    observed[:, :concepts] = UNKNOWN
    return Observed(Support(knowledge, observed=distinct(observed), doubts=(_UNSAID,)), rows)


def with_chances(support: Support, rows: Rows) -> Observed:
    """Under priors a row's label is one draw, and says nothing certain about its concepts."""
    if not support.assumed:
        return Observed(support, rows)
    if (rows[:, support.knowledge.concept_slots] != UNKNOWN).all():
        return Observed(replace(support, rows=distinct(rows)), rows)
    return Observed(replace(support, doubts=(*support.doubts, _UNSAID)), rows)


def _all_implied(knowledge: Knowledge, rows: Rows) -> Rows | None:
    if not knowledge.forms.compiles_quickly:
        return None
    chunks = []
    for chunk in implied(knowledge, rows):
        if (chunk == UNKNOWN).any():
            return None
        chunks.append(chunk)
    return np.concatenate(chunks)


def with_support(support: Support, rows: Rows) -> Observed:
    """`support`, in which each vector has only the labels that the rows that fit it record."""
    knowledge = support.knowledge
    width = len(knowledge.concept_slots) + len(knowledge.given_slots)
    pairs = _with_every_label(support)
    kind_of = row_numbers(rows)
    kinds = rows[np.unique(kind_of, return_index=True)[1]]  # the distinct rows
    never = (rows == UNKNOWN).all(axis=0) & (np.arange(rows.shape[1]) >= width)
    fallback = np.where(never, UNKNOWN, pairs).astype(np.int32)
    support = replace(support, labelled=True)
    if len(distinct((kinds == UNKNOWN).astype(np.int32))) * len(pairs) > _MOST_COMPARISONS:
        doubt = "the data has too many patterns of blank cells to match its rows with the support"
        return Observed(replace(support, rows=distinct(fallback), doubts=(doubt,)), rows)

    vector_of = row_numbers(pairs[:, :width])
    vectors = pairs[np.unique(vector_of, return_index=True)[1]]
    fits = _Fits.between(pairs, vector_of, kinds)
    possible, absent = fits.one_row_each(len(vectors), np.bincount(kind_of))
    known = _with_implied(knowledge, kinds, np.bincount(fits.kind, minlength=len(kinds)) == 1)
    if knowledge.forms.deterministic:
        most = _recorded(vectors, kinds, fits, width, np.logical_or)
        least = _recorded(vectors, kinds, possible, width, np.logical_and)
        sure = (known[:, :width] != UNKNOWN).all(axis=1)[fits.kind]
        np.maximum.at(least[:, width:], fits.vector[sure], kinds[fits.kind[sure], width:])
        if absent is None and (least != most).any():
            support = replace(support, least=replace(support, rows=least))
        most = most[np.unique(fits.vector)]
    else:
        most = np.hstack([vectors[fits.vector, :width], kinds[fits.kind, width:]])
    unfitted = fallback[~np.isin(vector_of, fits.vector)]
    strays = int((~np.isin(kind_of, fits.kind)).sum())
    support = replace(support, rows=distinct(np.vstack([most, unfitted])), strays=strays)

    filled = known[kind_of]
    if absent is None:
        row, vector = possible.forced(kind_of)
        filled[row, :width] = vectors[vector, :width]
    else:
        example = spell(named(knowledge, vectors[absent, :width]))
        doubt = f"the data cannot have every combination of the support, such as {example}"
        support = replace(support, doubts=(doubt,))
    return Observed(support, filled)


def _with_implied(knowledge: Knowledge, kinds: Rows, promising: NDArray[np.bool_]) -> Rows:
    """`kinds`, where those `promising` ones that the rules leave only one vector are filled in."""
    blank = kinds == UNKNOWN
    chosen = promising & blank[:, knowledge.concept_slots].any(axis=1)
    uniform = blank[:, knowledge.concept_slots].all() and (blank == blank[0]).all()
    if uniform or not chosen.any() or not knowledge.forms.compiles_quickly:
        return kinds
    filled = kinds.copy()
    if chosen.sum() * knowledge.diagram.edges <= _MOST_IMPLYING:
        filled[chosen] = np.concatenate(list(implied(knowledge, kinds[chosen])))
    return filled


def _with_every_label(support: Support) -> Rows:
    """The support's rows, with their blank labels filled in every way that the rules allow."""
    assert support.rows is not None
    rows, knowledge = support.rows, support.knowledge
    blank = [slot for slot in knowledge.label_slots if (rows[:, slot] == UNKNOWN).any()]
    if not blank:
        return rows
    origin, filled = knowledge.forms.completions(rows, set(blank))
    kept: Rows = filled[((rows[origin] == filled) | (rows[origin] == UNKNOWN)).all(axis=1)]
    return kept


class _Fits(NamedTuple):
    """A bipartite graph, as the ends of each edge: a vector, and a distinct row that it fits."""

    vector: Indices
    kind: Indices

    @classmethod
    def between(cls, pairs: Rows, vector_of: Indices, kinds: Rows) -> "_Fits":
        """A hash join for each pattern of blank cells."""
        patterns = row_numbers((kinds == UNKNOWN).astype(np.int32))
        edges = []
        for pattern in range(patterns.max() + 1):
            deadline.spend(len(pairs))
            members = np.flatnonzero(patterns == pattern)
            known = kinds[members[0]] != UNKNOWN
            keys = row_numbers(np.vstack([kinds[members][:, known], pairs[:, known]]))
            owner = np.full(keys.max() + 1, -1)
            owner[keys[: len(members)]] = members
            found = owner[keys[len(members) :]]
            edges.append(vector_of[found >= 0] * len(kinds) + found[found >= 0])
        return cls(*np.divmod(np.unique(np.concatenate(edges)), len(kinds)))

    def one_row_each(self, vectors: int, copies: Indices) -> tuple["_Fits", int | None]:
        """The edges left when each vector needs a row of its own, and a vector that can get none.

        Rows of one kind are used up if as many vectors fit nothing else. That finds most shortages.
        """
        vector, kind = self
        while True:
            degrees = np.bincount(vector, minlength=vectors)
            needy = degrees[vector] == 1
            claims = np.bincount(kind[needy], minlength=len(copies))
            short = [*np.flatnonzero(degrees == 0), *vector[needy & (claims > copies)[kind]]]
            kept = needy | (claims < copies)[kind]
            if short or kept.all():
                return _Fits(vector, kind), int(short[0]) if short else None
            vector, kind = vector[kept], kind[kept]

    def forced(self, kind_of: Indices) -> tuple[Indices, Indices]:
        """For the vectors that have only one kind of row to choose from: a row each, and them."""
        only = np.flatnonzero(np.bincount(self.vector)[self.vector] == 1)
        only = only[np.argsort(self.kind[only], kind="stable")]
        kinds = self.kind[only]
        rank = np.arange(len(only)) - np.searchsorted(kinds, kinds)
        rows = np.argsort(kind_of, kind="stable")
        return rows[np.searchsorted(kind_of[rows], kinds) + rank], self.vector[only]


def _recorded(vectors: Rows, kinds: Rows, fits: _Fits, width: int, combine: np.ufunc) -> Rows:
    """`vectors`, less the labels that none (`logical_or`) or not all of their rows record."""
    recorded = np.full((len(vectors), kinds.shape[1] - width), combine.identity, bool)
    combine.at(recorded, fits.vector, kinds[fits.kind, width:] != UNKNOWN)
    result = vectors.copy()
    result[:, width:][~recorded] = UNKNOWN
    return result
