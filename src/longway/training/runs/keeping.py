"""`Keeper`: writing what teaching makes of a run back to the folder that it came from."""

from longway.errors import DataError
from longway.training.runs.folder import RunFolder
from longway.training.runs.run import Run
from longway.training.runs.writing import locked


class Keeper:
    """It never writes over what another process has put there. With no folder, it does nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._record = run.record.model_dump_json()
        self._ledger = run.answers.ledger.model_dump_json()
        if run.path is not None:
            self._require_unchanged(RunFolder(run.path))

    def _require_unchanged(self, folder: RunFolder) -> None:
        record, ledger = folder.read_record(), folder.read_answers().ledger
        if (record.model_dump_json(), ledger.model_dump_json()) != (self._record, self._ledger):
            raise DataError(f"{folder.path} has changed since this run was loaded. Load it again.")

    def keep_answers(self) -> None:
        ledger = self._run.answers.ledger.model_dump_json()
        if self._run.path is not None and ledger != self._ledger:
            with locked(self._run.path) as folder:
                self._require_unchanged(folder)
                folder.write_answers(self._run.answers)
        self._ledger = ledger

    def keep_run(self) -> None:
        """The old run stays until the new one is whole."""
        if self._run.path is not None:
            self._require_unchanged(RunFolder(self._run.path))
            self._run.save(self._run.path, overwrite=True)
        self._record = self._run.record.model_dump_json()
        self._ledger = self._run.answers.ledger.model_dump_json()
