"""The parts of a stored run, read and checked against each other."""

from torch import Tensor

from longway import files
from longway.data.inputs.modalities.base import InputFormat
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.alignment import aligned
from longway.knowledge.formats.functions import Function
from longway.nn import Model
from longway.training.fitting import schedule
from longway.training.fitting.components import Components, build_model
from longway.training.fitting.states import State, load_weights, part_of
from longway.training.runs import folder as stored
from longway.training.runs.record import FORMAT_VERSION, Record, settings_of
from longway.training.scoring.evaluation import Evaluation
from longway.training.scoring.verdicts import LEARNT_ONE, Method, upgraded


def stored_model(
    folder: stored.RunFolder,
    record: Record,
    own: Components,
    device: str,
    function: Function | None,
) -> Model:
    """`own` has the encoders and the predictor, where those were the user's."""
    knowledge = Knowledge.load(folder.task)
    if knowledge.function is not None:  # one that was tabulated is in the rules already
        knowledge = knowledge if function is None else knowledge.with_function(function)
        _ = knowledge.forms.lister  # which says so, if it was not passed
    never = "and a run folder never imports code. Pass it again,"
    if record.encoder and own.encoders is None:
        advice = f"as encoders=, or with --encoder. It was {record.encoder}."
        raise DataError(f"{folder.path} was trained with your own encoder, {never} {advice}")
    if "predictor" in record.own and own.predictor is None:
        advice = f"as Run.load(path, predictor=). It was {record.own['predictor']}."
        raise DataError(f"{folder.path} was trained with your own predictor, {never} {advice}")
    schedule.check_device(device)
    settings = settings_of(record).model_copy(update={"device": device})
    for item in knowledge.declared.inputs:
        if item.name not in record.inputs:
            raise DataError(f"{folder.record} is damaged: it lacks the input {item.name!r}.")
    with schedule.seeded(settings):
        model = build_model(knowledge, settings, record.inputs, own)
    load_weights(model, stored.read_tensors(folder.weights)[0], folder.weights)
    return model.eval()


def stored_evaluation(folder: stored.RunFolder, record: Record, method: Method) -> Evaluation:
    evaluation = stored.read_json(folder.evaluation, Evaluation)
    evaluation.verdict = upgraded(evaluation.verdict, method, record.warnings)
    if evaluation.learnt.status == "shortcut":
        evaluation.verdict = evaluation.verdict.doubted(LEARNT_ONE)
    return evaluation


def stored_state(folder: stored.RunFolder, record: Record) -> State:
    state, current = folder.read_state()
    if current.stream != record.stream:
        raise DataError(f"{folder.path} has changed since this run was loaded. Load it again.")
    return state


def stored_perception(
    path: files.StrPath, knowledge: Knowledge
) -> tuple[dict[str, InputFormat], dict[str, Tensor]]:
    """The input formats and the encoders' weights of a run with the concepts of `knowledge`."""
    folder = stored.RunFolder(path)
    record = folder.read_record()
    aligned(Knowledge.load(folder.task), knowledge)
    return dict(record.inputs), part_of(stored.read_tensors(folder.weights)[0], "perception")


def formats_to_resume(path: files.StrPath) -> dict[str, InputFormat]:
    """A run that was begun in an earlier format goes on reading its inputs as it began to."""
    folder = stored.RunFolder(path)
    if not folder.record.exists():
        return {}
    record = folder.read_record(finished=False)
    return dict(record.inputs) if record.format < FORMAT_VERSION else {}
