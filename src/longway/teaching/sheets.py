"""The table of questions, and reading the answers that were filled into it."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from longway import files
from longway.errors import DataError, suggest
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import Domain, Value
from longway.tables import cells
from longway.tables.formats.frames import is_frame, plain, read_frame
from longway.tables.opening import TableLike, records_of
from longway.tables.reader import read_table
from longway.tables.table import Cells, Table, folded, refuse, tidy
from longway.tables.writer import write_table
from longway.teaching.material import Item, Material
from longway.training.runs.answers import Ledger

COLUMNS = ("row", "input", "file", "concept", "guess", "answer")
_ROW_NUMBERS = Domain("int", range(2**40))
_CANNOT_TELL = ("?", "\uff1f", "\u061f")


class Reply(NamedTuple):
    item: Item
    slot: int
    value: Value | None
    """None if they cannot tell."""


def write_questions(path: files.StrPath, questions: Iterable[Mapping[str, Any]]) -> None:
    write_table(path, COLUMNS, ([question[name] for name in COLUMNS] for question in questions))


def read_replies(source: TableLike, material: Material) -> list[Reply]:
    """Lines with an empty answer are passed over. One wrong line refuses them all."""
    table = _opened(source)
    for name in ("row", "concept"):
        table.column(name)
    replies: dict[tuple[Item, int], tuple[int, Reply]] = {}
    problems = []
    for line, text in enumerate(table.column("answer")):
        try:
            reply = _reply(table, line, material) if tidy(text) else None
        except DataError as error:
            problems.append(str(error))
            continue
        if reply is not None:
            first, earlier = replies.setdefault((reply.item, reply.slot), (line, reply))
            if earlier != reply:
                cause = f"row {table.lines[first]} has another answer to the same question."
                problems.append(f"{table.place(line, 'answer')}: {cause}")
    refuse(problems, advice="No answer was taken. Mend these, and pass the same file again.")
    return [reply for _, reply in replies.values()]


def _opened(source: TableLike) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return read_table(source, COLUMNS, may_be_empty=True)
    if is_frame(source):
        return read_frame(source, "the answers", COLUMNS)
    records: Any = source
    if isinstance(records, Mapping) and isinstance(records.get("concept"), str):
        records = [records]
    records = records_of(records)
    records = list(records) if isinstance(records, Iterable) else [records]
    if not all(isinstance(record, Mapping) for record in records):
        raise DataError("answers must be the questions that `ask` gave, with `answer` filled in.")
    header = [name for name in COLUMNS if not records or any(name in record for record in records)]
    columns: list[Cells] = [[_cell(r.get(name)) for r in records] for name in header]
    return Table("the answers", header, columns, range(len(records)), frozenset(COLUMNS))


def _cell(value: Any) -> Any:
    return plain(value.item() if hasattr(value, "item") else value)


def _position(table: Table, line: int, column: str, domain: Domain) -> int:
    try:
        return cells.position(table.cell(line, column), domain)
    except DataError as error:
        cause = "this is not the number of a row." if domain is _ROW_NUMBERS else error
        raise DataError(f"{table.place(line, column)}: {cause}") from None


def _reply(table: Table, line: int, material: Material) -> Reply | None:
    knowledge, source = material.knowledge, material.train.source
    names = {knowledge.slots[slot].name: slot for slot in knowledge.shown_slots}
    concept = tidy(table.column("concept")[line]).removeprefix("'")
    near = [slot for name, slot in names.items() if folded(name) == folded(concept)]
    slot = names.get(concept, near[0] if len(near) == 1 else None)
    if slot is None:
        cause = f"there is no concept {concept[:80]!r}. {suggest(concept, names)}"
        raise DataError(f"{table.place(line, 'concept')}: {cause}")
    domain, text = knowledge.slots[slot].domain, tidy(table.column("answer")[line])
    position = UNKNOWN
    if text not in _CANNOT_TELL or domain.position(text) is not None:
        position = _position(table, line, "answer", domain)
        if position == UNKNOWN:  # as a program writes an empty cell, such as NA
            return None

    number = _position(table, line, "row", _ROW_NUMBERS)
    if number not in material.row_numbered:
        written = tidy(table.column("row")[line])
        raise DataError(f"{table.place(line, 'row')}: {source} has no training row {written!r}.")
    shown_by = knowledge.declared.shown_by[slot]
    item = Item(material.row_numbered[number], shown_by)
    if knowledge.declared.absent(material.train.values[[item.row]])[0, slot]:
        raise DataError(
            f"{table.place(line, 'concept')}: row {number} of {source} has no {concept}."
        )
    asked = "" if table.find("file") is None else table.column("file")[line]
    same = _same_text if material.inputs[shown_by].kind == "text" else _same_path
    if tidy(asked) and not same(asked, material.file(item)):
        raise DataError(
            f"{table.place(line, 'file')}: row {number} of {source} has {material.file(item)!r} "
            f"for {concept}, not {tidy(asked)[:200]!r}. Pass the table as it was when you asked."
        )
    return Reply(item, slot, None if position == UNKNOWN else domain.values[position])


def _same_path(cell: str, original: str) -> bool:
    """A spreadsheet also drops the leading zeros of a file's id."""
    paths = (tidy(text).removeprefix("'").replace("\\", "/") for text in (cell, original))
    return len({path.casefold().lstrip("0") for path in paths}) == 1


def _same_text(cell: str, original: str) -> bool:
    """Whether `cell` is what a spreadsheet may have made of a sentence.

    It may change spaces, quotes and letter case, put `?` for what its encoding lacks, and take a
    text with no letters for a number or a date.
    """
    original = tidy(original)
    if not any(map(str.isalpha, original)):
        return True
    lossy = cell.count("?") > original.count("?")
    ignored = re.compile(r"[\W_]+", re.ASCII if lossy else re.UNICODE)
    return ignored.sub("", tidy(cell)).casefold() == ignored.sub("", original).casefold()


def set_aside(path: Path, material: Material, ledger: Ledger) -> Path | None:
    """Before new questions replace a table: a copy of it, if the run lacks some of its answers."""
    try:
        if not any(map(tidy, _opened(path).column("answer"))):
            return None
    except DataError:
        return None  # there is no such file, or it holds no questions
    with contextlib.suppress(DataError):
        taken = {(answer.digest, answer.concept, answer.value) for answer in ledger.answers}
        slots = material.knowledge.slots
        given = {
            (material.digest(reply.item.row), slots[reply.slot].name, reply.value)
            for reply in read_replies(path, material)
        }
        if given <= taken:
            return None
    ending = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    stem = path.name.removesuffix(ending)
    names = (path.with_name(f"{stem}-earlier-{number}{ending}") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    with files.replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    return copy
