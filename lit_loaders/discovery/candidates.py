"""A way to read data, as a call, and the refusal that prints the call and the overrides for each of several."""

import shlex
from collections.abc import Mapping, Sequence

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import printable
from lit_loaders.sources.calls import SourceCall

MOST_CHOICES = 12


# The DataModule's arguments for one way of reading the data: `root`, or some of the splits.
Choice = Mapping[str, SourceCall]


class ChoiceError(DataError):
    """An error for data that only the user can tell how to read. The likeliest of the `choices` comes first."""

    def __init__(self, reason: str, choices: Sequence[Choice] = (), has_storage_options: bool = False) -> None:
        self.reason, self.choices, self._has_storage_options = reason, list(choices), has_storage_options
        lines = [reason]
        if choices:
            lines.append(
                "Use one of these calls, or its overrides:" if choices[1:] else "Use this call, or its overrides:"
            )
        for choice in choices[:MOST_CHOICES]:
            lines += ["", *map(printable, self._lines(choice))]
        super().__init__("\n".join(lines))

    def for_split(self, split: str) -> "ChoiceError":
        """The same error, for a path that was given as this split."""
        choices = [{split: next(iter(one.values()))} if one.keys() != {"root"} else one for one in self.choices]
        return ChoiceError(self.reason, choices, self._has_storage_options)

    def _lines(self, choice: Choice) -> list[str]:
        secret = self._has_storage_options
        arguments = [f"{name}={call.python(secret)}" for name, call in choice.items()]
        python = f"  ImageDataModule({', '.join(arguments + ['storage_options=storage_options'] * secret)})"
        if any(call.path is None for call in choice.values()):
            return [python]
        words = [f"data.{name}={call.override(secret)}" for name, call in choice.items()]
        words.insert(0, "data.train=null" if "root" in choice else "data.root=null")
        return [python, f"    {' '.join(map(shlex.quote, words))}"]
