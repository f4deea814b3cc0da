"""Reports the Trainer flags that Lightning refuses only once it runs, such as a val_check_interval that is too long."""

from lightning.fabric.utilities.exceptions import MisconfigurationException

from lit_loaders.tools.library_errors import UserSettings

# A RuntimeError, as for a lack of memory, is no refusal of a flag.
_REFUSALS = (MisconfigurationException, ValueError, TypeError, ImportError)


def checking_trainer_flags() -> UserSettings:
    """A context manager for one call of a Trainer, in which the refusal of a flag becomes a UsageError."""
    return UserSettings("the trainer's settings", _REFUSALS)
