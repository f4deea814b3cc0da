"""Keeps Hydra's grammar from turning a typed name, such as 2024_01_15 or 1.10, into a number without a word."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from lit_loaders.sources.calls import hydra_string

# The overrides whose plain values can only be paths.
_PATH_OVERRIDE = re.compile(r"(\+*(?:data\.(?:root|train|valid|test|predict)|ckpt_path)=)([^{\['\"].*)", re.DOTALL)
_QUOTED = re.compile(r"""\"[^"]*\"|'[^']*'""")
_BETWEEN_VALUES = re.compile(r"[\[\]{},:\s]+")


def with_paths_quoted(words: list[str]) -> list[str]:
    """The words, with quotes around each path that Hydra would refuse, or would take for a number or a flag."""
    quoted = []
    for word in words:
        match = _PATH_OVERRIDE.fullmatch(word)
        if match and not _keeps_meaning(match[2]):
            word = match[1] + hydra_string(match[2])
        quoted.append(word)
    return quoted


def quoting_advice(words: list[str], error: Exception) -> str:
    """A sentence for an error that mentions a value which Hydra has not passed on as text. It is empty otherwise."""
    for word in with_paths_quoted(words):
        key, _, value = word.partition("=")
        for typed in filter(None, _BETWEEN_VALUES.split(_QUOTED.sub("", value))):
            parsed = _parsed(typed)
            if not isinstance(parsed, int | float):
                continue
            is_changed = str(parsed).lower() != typed.lower()
            is_mentioned = any(_has_word(str(error), text) for text in (typed, str(parsed)))
            if is_mentioned and (is_changed or isinstance(error, TypeError)):
                example = value.replace(typed, f"'{typed}'", 1)
                return f'Hydra reads {typed} as {parsed!r}. If you mean the text, quote it: "{key}={example}"'
    return ""


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(word)}(?!\w|\.\d)", text) is not None


def _keeps_meaning(text: str) -> bool:
    return "${" in text or not isinstance(_parsed(text), int | float | HydraException)


def _parsed(text: str) -> object:
    """The value that Hydra makes of a text, or its error."""
    try:
        return OverridesParser.create().parse_override(f"key={text}").value()
    except HydraException as error:
        return error
