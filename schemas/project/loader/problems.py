"""Collects the mistakes and warnings found in a project's files, and masks the secrets in them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from rflow.errors import UserError
from rflow.schemas.masking.redaction import Redactor, printable
from rflow.schemas.project.loader.secrets import in_url, words_in_url

MAX_PROBLEMS = 1000


@dataclass(frozen=True)
class FileProblem:
    file: Path
    line: int | None  # None: the file as a whole
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class ProjectError(UserError):
    def __init__(self, problems: Iterable[FileProblem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Skipped(Exception):
    """A check cannot be made, because of a mistake that is already in the report."""


@dataclass
class FileReport:
    file: Path  # the project file or fixture; a problem is in this file unless it names another
    secret_keys: frozenset[str] = frozenset()  # the keys of channels and signers whose values are never quoted
    mistakes: list[FileProblem] = field(default_factory=list)
    warnings: list[FileProblem] = field(default_factory=list)
    files_read: list[Path] = field(default_factory=list)  # included files and ABI files
    secrets: set[str] = field(default_factory=set)
    guessed_secrets: set[str] = field(default_factory=set)  # secrets unless they are names in the project
    words: set[str] = field(default_factory=set)  # not secrets, though the first release masked them
    guessed_words: set[str] = field(default_factory=set)  # the same, unless they are names in the project

    def add_mistake(self, line: int | None, message: str, file: Path | None = None) -> None:
        self.mistakes.append(FileProblem(file or self.file, line, message))
        if len(self.mistakes) == MAX_PROBLEMS:
            raise self.fatal(None, f"stopped after {MAX_PROBLEMS:,} mistakes")

    def add_secrets_of(self, url: str) -> None:
        self.secrets.update(in_url(url))
        self.words.update(words_in_url(url))

    def fatal(self, line: int | None, message: str, file: Path | None = None) -> ProjectError:
        """Returns the error to raise for a mistake after which nothing more can be read."""
        return ProjectError(self.worded([*self.mistakes, FileProblem(file or self.file, line, message)]))

    def raise_mistakes(self) -> None:
        if self.mistakes:
            raise ProjectError(self.worded(self.mistakes))

    def worded(self, problems: list[FileProblem]) -> list[FileProblem]:
        """Masks the secrets, drops repeats, and sorts by file and line with the main file first."""
        redactor = Redactor(self.secrets | self.guessed_secrets)
        ordered = sorted(dict.fromkeys(problems), key=lambda each: (each.file != self.file, each.file, each.line or 0))
        return [replace(each, message=printable(redactor.text(each.message))) for each in ordered]
