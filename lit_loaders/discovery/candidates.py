"""The error that lists the candidate layouts of a data set, each as a call that the user can copy."""

import shlex
from collections.abc import Mapping, Sequence

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import printable
from lit_loaders.sources.calls import SourceCall

# The largest number of candidates that an error lists.
MOST_CHOICES = 12

# The DataModule's arguments for one candidate layout: `root`, or some of the splits.
Choice = Mapping[str, SourceCall]


class ChoiceError(DataError):
    """An error for data whose layout is ambiguous. It prints a Python call and Hydra overrides for each candidate.

    Attributes:
        reason: The message, without the calls.
        choices: The candidates, most likely first.
    """

    def __init__(self, reason: str, choices: Sequence[Choice] = (), has_storage_options: bool = False) -> None:
        self.reason = reason
        self.choices = list(choices)
        self._has_storage_options = has_storage_options
        super().__init__(self._message())

    def for_split(self, split: str) -> "ChoiceError":
        """The same error for a path that was passed as `split`, whose calls therefore pass it as that split too."""
        choices: list[Choice] = []
        for choice in self.choices:
            if choice.keys() == {"root"}:
                choices.append(choice)
            else:
                first_call, *_ = choice.values()
                choices.append({split: first_call})
        return ChoiceError(self.reason, choices, self._has_storage_options)

    def _message(self) -> str:
        lines = [self.reason]
        if len(self.choices) == 1:
            lines.append("Use this call, or its overrides:")
        elif self.choices:
            lines.append("Use one of these calls, or its overrides:")
        for choice in self.choices[:MOST_CHOICES]:
            lines.append("")
            lines.append(printable(f"  {self._python_call(choice)}"))
            # A table in memory has no path, so no override can name it.
            if all(call.path is not None for call in choice.values()):
                lines.append(printable(f"    {self._hydra_overrides(choice)}"))
        return "\n".join(lines)

    def _python_call(self, choice: Choice) -> str:
        arguments = [f"{name}={call.python(self._has_storage_options)}" for name, call in choice.items()]
        if self._has_storage_options:  # their values may be secret, so they are never printed
            arguments.append("storage_options=storage_options")
        return f"ImageDataModule({', '.join(arguments)})"

    def _hydra_overrides(self, choice: Choice) -> str:
        replaced = "train" if "root" in choice else "root"
        overrides = [f"data.{replaced}=null"]
        overrides += [f"data.{name}={call.override(self._has_storage_options)}" for name, call in choice.items()]
        return shlex.join(overrides)
