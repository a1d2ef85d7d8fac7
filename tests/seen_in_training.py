"""Verdicts against a brute force that starts from what training would see.

A case has hidden true rows. longway gets only a table with blanks, and perhaps a support.

    python tests/seen_in_training.py 20000
"""

import collections
import itertools
import random
import sys
from dataclasses import dataclass

import brute
import numpy as np

import longway as lw
from longway.knowledge.compiler import terms
from longway.settings import Settings
from longway.shortcuts import audit_stream, compare, pose
from longway.shortcuts.problem.support import Support
from longway.tables.opening import open_table
from longway.training.fitting.components import Components, build_predictor
from longway.training.scoring.verdicts import Method, verdict_of

EXTRACTORS = ["declared", "declared", "disentangled", "entangled", "permuted"]
METHODS = [{"method": name} for name in ("dpl", "sl", "ltn", "ltn", "cbm")]
METHODS += [{"label_weight": 0}, {"method": "sl", "semantic_weight": 0}]


@dataclass
class Row:
    truth: tuple
    recorded: set
    """The slots that the table has."""
    task: int = 0


def named(knowledge, truth, slots):
    return {
        slot.name: slot.domain.values[p] if index in slots else None
        for index, (slot, p) in enumerate(zip(knowledge.slots, truth, strict=True))
    }


def some_task(source):
    """Labels seldom settle a `small_task`, so half the tasks are ones where each label matters."""
    if source.random() < 0.5:
        return brute.small_task(source)
    first, second = (
        source.choice(["a + b", "(a + b) % 2", "abs(a - b)"]),
        source.choice(["a + b", "a * b", "a"]),
    )
    rules = {"first": f"y == {first}", "second": f"z == {second}"}
    return lw.Knowledge(
        types={"t": "0..2"},
        concepts={"a": "t", "b": source.choice(["t", "t", "0..1"])},
        labels={"y": "0..4", "z": "0..4"},
        rules=source.choice([rules, rules, {"both": " and ".join(rules.values())}]),
    )


def hidden_rows(source, knowledge, models):
    share = source.choice([0.3, 0.7, 1, 1])
    chosen = source.sample(models, max(1, round(share * len(models))))
    copies = source.choice([1, 1, 3])
    truths = [truth for truth in chosen for _ in range(source.randint(1, copies))]
    source.shuffle(truths)
    labels, concepts = knowledge.label_slots, knowledge.concept_slots
    last = labels[-1]
    recording = source.sample(chosen, (len(chosen) + 1) // 2)
    lacking = source.choice(
        [
            *[lambda truth: ()] * 3,
            lambda truth: [last],
            lambda truth: () if truth in recording else labels,
            lambda truth: () if truth in recording else [last],
            lambda truth: [last] if truth[last] else (),
            lambda truth: [slot for slot in labels if source.random() < 0.15],
            lambda truth: labels if source.random() < 0.15 else (),
        ]
    )
    column, rate = source.choice(concepts), source.choice([0.1, 0.5, 0.9])
    annotated = source.choice(
        [
            *[lambda: ()] * 3,
            lambda: concepts,
            lambda: [column],
            lambda: [slot for slot in concepts if source.random() < rate],
            lambda: concepts if source.random() < rate else (),
            lambda: source.choice(knowledge.declared.inputs).slots,
        ]
    )
    observed = {*knowledge.given_slots, *labels}
    return [Row(truth, observed.difference(lacking(truth)).union(annotated())) for truth in truths]


def support_of(source, knowledge, rows, kind):
    """All vectors of the rows, with or without their labels, or a sample of them."""
    width = len(knowledge.slots) - (0 if kind == "labelled" else len(knowledge.label_slots))
    kept = rows if kind != "sample" else source.sample(rows, (len(rows) + 1) // 2)
    records = [named(knowledge, row.truth, range(width)) | {"task": row.task} for row in kept]
    return kept, source.sample(records, len(records))


class Training:
    """The maps with no loss on `rows`, by backtracking."""

    def __init__(self, knowledge, rows, extractor, *, method="dpl", reconstruction=False):
        self.knowledge, self.rows, self.reconstruction = knowledge, rows, reconstruction
        self.maps = brute.Maps(knowledge, [row.truth for row in rows], extractor)
        self.rules = None
        if method == "ltn":  # it skips each rule with a label that the row lacks
            tables = ({**knowledge.tables, "rules": {n: t}} for n, t in knowledge.rules.items())
            singles = [lw.Knowledge.from_tables(table) for table in tables]
            self.rules = [(terms.levels(k.condition), set(brute.models(k))) for k in singles]

    def fits(self, row, image):
        concepts = self.knowledge.concept_slots
        if any(image[slot] != row.truth[slot] for slot in row.recorded.intersection(concepts)):
            return False
        blank = set(self.knowledge.label_slots) - row.recorded
        if self.rules is not None:
            return all(scope & blank or image in models for scope, models in self.rules)
        return self.maps.admits(tuple(None if s in blank else p for s, p in enumerate(image)))

    def units(self, row):
        return [(name, tuple(row.truth[s] for s in slots)) for name, slots in self.maps.inputs]

    def has_shortcut(self, watched):
        """Whether some optimum changes one of the `watched` rows."""
        rows = sorted(self.rows, key=lambda row: (id(row) not in map(id, watched), row.truth))
        return any(self._extend(rows, len(watched), order, {}, {}) for order in self.maps.orders)

    def _extend(self, rows, watched, order, table, images):
        if watched == 0 and all(vector == image for vector, image in images.items()):
            return False
        if not rows:
            return True
        row, width = rows[0], len(self.maps.rows[0])
        new = list(dict.fromkeys(unit for unit in self.units(row) if unit not in table))
        for choice in itertools.product(*(self.maps.images[unit] for unit in new)):
            grown = table | dict(zip(new, choice, strict=True))
            image = self.maps.apply(grown, order, row.truth)
            mapped = images | {row.truth[:width]: image[:width]}
            apart = not self.reconstruction or len(set(mapped.values())) == len(mapped)
            fits = apart and self.fits(row, image)
            if fits and self._extend(rows[1:], watched - 1, order, grown, mapped):
                return True
        return False

    def moves_alone(self, watched):
        """Without reconstruction, one encoder for all concepts maps each unit by itself."""
        for unit in {unit for row in watched for unit in self.units(row)}:
            same = [row for row in self.rows if unit in self.units(row)]
            for image in self.maps.images[unit]:
                read = [self.maps.apply({unit: image}, self.maps.orders[0], r.truth) for r in same]
                if read[0] != same[0].truth and all(map(self.fits, same, read)):
                    return True
        return False


def has_shortcut(knowledge, rows, watched, extractor, **options):
    training = Training(knowledge, rows, extractor, **options)
    crowded = any(len(item.slots) > 1 for item in knowledge.declared.inputs)
    if extractor in ("disentangled", "permuted") and crowded:
        # Each encoder sees the whole of its input, and so can learn what the declared one can.
        declared = Training(knowledge, rows, "declared", **options)
        if declared.has_shortcut(watched):
            return True
    if len(training.maps.inputs) == 1 and not training.reconstruction:
        return training.moves_alone(watched)
    return training.has_shortcut(watched)


def check(seed):
    """Raises if a verdict is falsely clean. Returns the route taken, and the verdict."""
    source = random.Random(seed)
    while not (models := brute.models(knowledge := some_task(source))):
        pass
    rows = hidden_rows(source, knowledge, models)
    route = source.choice(["audit", "audit", "plan", "stream", "run", "run"] * 4 + ["compare"])
    extractor = source.choice(EXTRACTORS[: None if route == "audit" else -1])
    if route == "stream":
        for row in rows[len(rows) // 2 :]:
            row.task = 1
    kind = source.choice([None, "plain", "plain", "labelled"] + ["sample"] * (route != "stream"))
    watched, support = support_of(source, knowledge, rows, kind) if kind else (rows, None)
    data = [named(knowledge, row.truth, row.recorded) | {"task": row.task} for row in rows]
    data = [row | {"split": "train"} for row in data]
    held_out = named(knowledge, source.choice(models), range(len(knowledge.slots)))
    data.append(held_out | {"task": rows[-1].task, "split": "test"})
    options = {"data": data, "support": support, "extractor": extractor}
    reconstruction = route == "audit" and source.random() < 0.15

    def require_none(rows=rows, watched=watched, extractor=extractor, **options):
        assert not has_shortcut(knowledge, rows, watched, extractor, **options), (seed, route)

    if route == "audit":
        result = lw.audit(knowledge, reconstruction=reconstruction, **options)
        shuffled = options | {"data": source.sample(data, len(data))}
        again = lw.audit(knowledge, reconstruction=reconstruction, **shuffled)
        assert (again.shortcut_free, again.optima) == (result.shortcut_free, result.optima), seed
        if clean := result.shortcut_free:
            require_none(watched=rows if result.passes else watched, reconstruction=reconstruction)
    elif route == "plan":
        plan = lw.plan(knowledge, **options)
        clean = "No annotation is needed" in str(plan)
        assert clean == (plan.complete and not plan.annotate), seed
        after = lw.audit(knowledge, annotated=plan.annotate, **options)
        assert bool(after.shortcut_free) == (plan.complete and not plan.doubts), seed
        if clean:
            require_none()
    elif route == "stream":
        for stage in audit_stream(knowledge, **options).stages:
            own = [row for row in rows if row.task == int(stage.task)]
            so_far = [row for row in rows if row.task <= int(stage.task)]
            if stage.alone.shortcut_free:
                require_none(own, own)
            if clean := stage.so_far.shortcut_free:
                require_none(so_far, so_far)
    elif route == "compare":
        cells = compare(knowledge, **options).audits["none"]
        for name, result in cells.items():
            if clean := result.shortcut_free:
                require_none(extractor=name)
    else:
        settings = Settings(extractor=extractor, **source.choice(METHODS))
        method = Method.of(build_predictor(knowledge, settings, Components()), settings)
        cells = [[p if s in row.recorded else -1 for s, p in enumerate(row.truth)] for row in rows]
        given = support and Support.read(knowledge, open_table(knowledge, support))
        posed = pose(knowledge, options | {"data": None, "support": given}, np.int32(cells))
        status = verdict_of(posed, method).status
        if settings.method == "cbm" or not settings.label_weight * settings.semantic_weight:
            assert status == "undecided", seed
        if clean := status in ("clean", "conditional"):
            require_none(method=settings.method)
    return route, bool(clean)


if __name__ == "__main__":
    tally = collections.Counter(map(check, range(*map(int, sys.argv[1:]))))
    for route in sorted({route for route, _ in tally}):
        print(
            f"{route}: {tally[route, True] + tally[route, False]} cases, {tally[route, True]} clean"
        )
    print(f"{tally.total()} cases, and none falsely clean")
