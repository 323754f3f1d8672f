"""The workflow that a run started with."""

from rflow.clients.postgres import Connection, fetch_value, named_sql
from rflow.errors import PermanentError, UserError
from rflow.schemas.project import Project
from rflow.schemas.project.loader import restore_workflow
from rflow.schemas.project.workflows import Workflow

SQL = named_sql(__file__)


async def stored_definition(conn: Connection, version: str) -> str:
    definition: str = await fetch_value(conn, SQL["definition"], [version])
    return definition


class Definitions:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._known: dict[str, Workflow | PermanentError] = {each.version: each for each in project.workflows.values()}

    async def find(self, conn: Connection, name: str, version: str) -> Workflow | PermanentError:
        """The workflow, or why this project cannot run it."""
        if version not in self._known:
            self._known[version] = self._restore(name, await stored_definition(conn, version))
        return self._known[version]

    def _restore(self, name: str, definition: str) -> Workflow | PermanentError:
        try:
            return restore_workflow(self._project, name, definition)
        except UserError as mistake:
            return PermanentError(
                f"the run started with an earlier definition of {name}, which no longer fits the project file. "
                f"Put back what it needs, reload and use `rflow runs retry`: {mistake}"
            )
