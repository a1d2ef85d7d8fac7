"""An entry of `[tables]`, from its file or as it is written out."""

import os

from longway.knowledge.constants import Constants, parse_constants
from longway.knowledge.declarations import Declarations, check_identifier


def constants_of(name: str, spec: object, declared: Declarations) -> Constants:
    with declared.placed("tables", name):
        check_identifier(name)
        if not isinstance(spec, str | os.PathLike):
            return parse_constants(spec)
        from longway.tables.constants import read_constants

        domains = [variable.domain for variable in declared.variables.values()]
        values = {str(value) for own in domains if own.kind == "name" for value in own.values}
        path = declared.source.folder / os.fspath(spec).replace("\\", "/")
        return read_constants(path, values, [*declared.variables, *declared.types])
