"""The probabilities of a program's answers, from ProbLog and from the imported task."""

import re
import tomllib
import warnings
from fractions import Fraction

import torch

import longway as lw
from longway.knowledge.formats.problog import read

with warnings.catch_warnings(action="ignore"):
    import problog
    from problog.logic import Term, term2list
    from problog.program import PrologString

_NETWORK = re.compile(r"nn\((\w+), \[(.*?)\](?:, (\w+), \[(.*?)\])?\) :: (.*)\.\n")


def imported(path, queries=()):
    """What the importer gives, once its text is seen to be its task."""
    found = read(path, queries, lw.Knowledge.from_tables)
    assert tomllib.loads(found.text) == found.knowledge.tables
    return found


def without_networks(text, inputs, random):
    """Plain ProbLog, with a disjunction for each network and input, and those distributions."""
    outputs = {}

    def disjunctions(found):
        network, variables, output, values, head = found.groups()
        variables, values = variables.split(", "), values.split(", ") if values else [None, None]
        lines = []
        for shown in (s.split(", ") for s in inputs if s.count(",") + 1 == len(variables)):
            weights = [random.uniform(0.05, 1) for _ in values]
            chances = [weight / sum(weights) for weight in weights]
            outputs[f"{network} on {', '.join(shown)}"] = chances
            heads = []
            for chance, value in zip(chances, values if output else values[:1], strict=False):
                bound = dict(zip([*variables, output], [*shown, value], strict=True))
                ground = re.sub(r"\w+", lambda word, to=bound: to.get(word[0], word[0]), head)
                heads.append(f"{chance:.15f} :: {ground}")
            lines.append("; ".join(heads) + ".\n")
        return "".join(lines)

    return re.sub(r"\bt\(([\d./]+)\) ?::", r"\1 ::", _NETWORK.sub(disjunctions, text)), outputs


def by_problog(text):
    with warnings.catch_warnings(action="ignore"):
        return problog.get_evaluatable("ddnnf").create_from(PrologString(text)).evaluate()


def distribution(task, outputs):
    knowledge, logits = task.knowledge, {}
    for name, origin in task.origins.items():
        if origin in outputs:
            own = torch.tensor(outputs[origin], dtype=torch.float64).log()
            logits[name] = (
                own[0] - own[1] if knowledge.concepts[name].domain.kind == "bool" else own
            )
    return lw.nn.Reasoner(knowledge, kernel=False)(logits)


def labels_of(answer, task):
    """The label values that stand for one of ProbLog's answers, or None if there are none."""
    knowledge = task.knowledge
    origins = {name: task.origins[name] for name in knowledge.labels}
    for name, origin in origins.items():
        if origin == str(answer):
            return {name: True}
    labels = {}
    for name, origin in origins.items():
        variable, _, written = origin.partition(" in ")
        if written and (query := Term.from_string(written)).signature == answer.signature:
            term = answer.args[[str(argument) for argument in query.args].index(variable)]
            known = knowledge.labels[name].domain
            parts = term2list(term, deep=False) if knowledge.labels[name].shape else [term]
            values = [
                str(p).strip("'") if known.kind == "name" else Fraction(str(p)) for p in parts
            ]
            if any(known.position(value) is None for value in values):
                return None
            labels[name] = values if knowledge.labels[name].shape else values[0]
    return labels or None


def assert_same_as_problog(path, random, inputs=(), queries=()):
    """Every answer has ProbLog's probability. Gives what was imported."""
    task = imported(path, queries)
    knowledge = task.knowledge
    text = path.read_text()
    if queries:
        text = re.sub(r"(?m)^query\(.*", "", text) + "".join(f"\nquery({q})." for q in queries)
    plain, outputs = without_networks(text, inputs, random)
    labels = distribution(task, outputs)
    for answer, expected in by_problog(plain).items():
        values = labels_of(answer, task) if answer.is_ground() else None
        found = 0
        if values is not None:
            codes = {name: torch.tensor(knowledge.encode(name, v)) for name, v in values.items()}
            found = labels.log_prob(codes).exp().item()
        assert abs(found - expected) < 1e-9, (answer, found, expected)
    return task
