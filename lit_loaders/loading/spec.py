"""The definition of one Loader's batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lit_loaders.loading.config import LoaderConfig
from lit_loaders.loading.fetcher import Fetcher
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.extras import Extras
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.output import OutputSpec


@dataclass(frozen=True)
class LoaderSpec:
    """The definition of a loader's batches.

    Attributes:
        config: The settings.
        planner: The order of the samples in each epoch.
        fetcher: The job that loads them, and its connection to the pool.
        output: The form in which the images are delivered.
        batch_transform: A function that is applied to each batch on the device.
        extras: The source of each batch's extras.
        evaluation_output: In training, the evaluation images to compare the first batch of each pass with.
        classes: The class names, if they are known.
    """

    config: LoaderConfig
    planner: Planner
    fetcher: Fetcher
    output: OutputSpec
    batch_transform: Callable[..., Any] | None
    extras: Extras | None = None
    evaluation_output: OutputSpec | None = None
    classes: list[str] | None = None

    @cached_property
    def dataset(self) -> ConcatSource:
        """The samples, as users get them."""
        return ConcatSource(self.fetcher.job.samples.as_given.parts, self.classes)
