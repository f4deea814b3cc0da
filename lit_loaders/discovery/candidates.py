"""The error that lists the candidate layouts of a data set, each as a call that the user can copy."""

import shlex
from collections.abc import Mapping, Sequence

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list, printable
from lit_loaders.sources.calls import SourceCall

# The largest number of candidates that an error lists.
MAX_CANDIDATES = 12

# The DataModule's arguments for one candidate layout: `root`, or some of the splits.
Candidate = Mapping[str, SourceCall]


class AmbiguousLayoutError(DataError):
    """An error for data whose layout is ambiguous. It prints a Python call and Hydra overrides for each candidate.

    Attributes:
        reason: The message, without the calls.
        candidates: The candidates, most likely first.
        label_files: The tables that list the data's images. A candidate's call names those that it leaves out.
    """

    def __init__(
        self,
        reason: str,
        candidates: Sequence[Candidate] = (),
        has_storage_options: bool = False,
        label_files: Sequence[str] = (),
    ) -> None:
        self.reason = reason
        self.candidates = list(candidates)
        self.label_files = label_files
        self._has_storage_options = has_storage_options
        super().__init__(self._message())

    def offering(self, candidates: Sequence[Candidate]) -> "AmbiguousLayoutError":
        return AmbiguousLayoutError(self.reason, candidates, self._has_storage_options, self.label_files)

    def for_split(self, split: str) -> "AmbiguousLayoutError":
        """The same error for a path that was passed as `split`, whose calls therefore pass it as that split too."""
        candidates: list[Candidate] = []
        for candidate in self.candidates:
            if candidate.keys() == {"root"}:
                candidates.append(candidate)
            else:
                first_call, *_ = candidate.values()
                candidates.append({split: first_call})
        return self.offering(candidates)

    def _message(self) -> str:
        lines = [self.reason]
        if len(self.candidates) == 1:
            lines.append("Use this call, or its overrides:")
        elif self.candidates:
            lines.append("Use one of these calls, or its overrides:")
        for candidate in self.candidates[:MAX_CANDIDATES]:
            lines.append("")
            lines.append(printable(f"  {self._python_call(candidate)}"))
            # A table in memory has no path, so no override can name it.
            if all(call.path is not None for call in candidate.values()):
                lines.append(printable(f"    {self._hydra_overrides(candidate)}"))
            left_out = [path for path in self.label_files if repr(path) not in self._python_call(candidate)]
            if left_out:
                lines.append(printable(f"    This leaves out {format_list(left_out, len(left_out))}."))
        return "\n".join(lines)

    def _python_call(self, candidate: Candidate) -> str:
        arguments = [f"{name}={call.python(self._has_storage_options)}" for name, call in candidate.items()]
        if self._has_storage_options:  # their values may be secret, so they are never printed
            arguments.append("storage_options=storage_options")
        return f"ImageDataModule({', '.join(arguments)})"

    def _hydra_overrides(self, candidate: Candidate) -> str:
        replaced = "train" if "root" in candidate else "root"
        overrides = [f"data.{replaced}=null"]
        overrides += [f"data.{name}={call.override(self._has_storage_options)}" for name, call in candidate.items()]
        return shlex.join(overrides)
