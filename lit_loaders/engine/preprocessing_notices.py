"""Notices about a data set's transforms: settings that have no effect, and evaluation that differs from training."""

from lit_loaders import _compat
from lit_loaders._base.notices import Notice
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.engine.transform_choice import is_default, recipes_in
from lit_loaders.loading.output_check import mismatch_notice, unknown_output_notice
from lit_loaders.sources.datasets import datasets_within
from lit_loaders.transforms.normalization import describe_normalization, is_same_normalization
from lit_loaders.transforms.output import describe_size


def of_unused_settings(preprocessing: Preprocessing, split: str, config: DataConfig) -> Notice | None:
    """A notice for the first setting that the transform overrules."""
    if preprocessing.selected.is_from_dataset and config.decode.value_range:
        return Notice.warning(
            "value-range-unused",
            "decode's value_range is not applied under a Dataset's own transform. Pass that as train_transform.",
        )
    sizes = preprocessing.output.sizes
    if split == "train" and config.train_size and len(config.train_size) == 1:
        train_size = config.train_size[0]
        if sizes and train_size not in sizes:
            return Notice.warning(
                "train-size-unused",
                f"train_size={describe_size(train_size)} is not used, since the training transform sets its own size.",
            )
    normalizations = {recipe.normalization for recipe in preprocessing.pipeline.recipes}
    if len(normalizations) > 1:
        return Notice.warning(
            "views-normalised-differently",
            "The views are normalised differently. End all of them with the same ToTensor and Normalize, or none.",
        )
    return None


def of_mismatch(training: Preprocessing, evaluation: Preprocessing, config: DataConfig) -> Notice | None:
    """A notice if evaluation images differ from training images, or if nobody can tell whether they do."""
    trained = training.output
    evaluated = evaluation.output
    in_training = []
    in_evaluation = []
    are_certain = trained.is_certain and evaluated.is_certain
    if are_certain and not is_same_normalization(trained.normalization, evaluated.normalization):
        in_training.append(describe_normalization(trained.normalization))
        in_evaluation.append(describe_normalization(evaluated.normalization))
    sizes_should_match = trained.sizes and evaluated.sizes and config.train_size is None
    if sizes_should_match and evaluated.sizes[0] not in trained.sizes:
        in_training.append(f"the size {describe_size(trained.sizes[0])}")
        in_evaluation.append(f"the size {describe_size(evaluated.sizes[0])}")
    if in_training:
        return mismatch_notice(" and ".join(in_training), " and ".join(in_evaluation))
    return _of_unknown_training_output(training, evaluation, config)


def _of_unknown_training_output(
    training: Preprocessing, evaluation: Preprocessing, config: DataConfig
) -> Notice | None:
    """A notice if evaluation has default settings only because the training transform is not recognised."""
    recipe = training.main_recipe
    is_unrecognised = bool(recipe.steps) and not recipe.is_output_known and not training.dataset_recipes
    has_default_crop = is_default(evaluation.selected.transform) and evaluation.output.is_certain
    if not is_unrecognised or not has_default_crop:
        return None
    if recipe.makes_floats and not training.output.is_certain and config.defaulted >= {"mean", "std"}:
        return unknown_output_notice("mean and std", describe_normalization(evaluation.output.normalization))
    if not training.output.sizes and "image_size" in config.defaulted and config.train_size is None:
        return unknown_output_notice("size", f"the size {describe_size(evaluation.output.sizes[0])}")
    return None


def of_overruled_config(evaluation: Preprocessing, config: DataConfig) -> Notice | None:
    """A log line if evaluation follows training instead of a default value that an old config may have meant."""
    if _compat.FROM_OLD_CONFIG not in config.defaulted:
        return None
    view = evaluation.pipeline.views[0]
    if not view.crop or evaluation.pipeline.recipes[0].makes_floats:
        return None
    changes = []
    if view.size(0) not in (config.image_size, view.crop.size):
        changes.append(f"the size {describe_size(view.size(0))}")
    if not is_same_normalization(evaluation.output.uint8_normalization, config.normalization):
        changes.append(describe_normalization(evaluation.output.uint8_normalization))
    if not changes:
        return None
    return Notice.logged(
        "evaluation-follows-training",
        f"Evaluation has {' and '.join(changes)}, as training does. This config sets all of image_size, mean, std and "
        "channels_last, as those of lit-loaders 0.1 did, so their default values count as not given. To have them "
        "obeyed, set the ones that you did not choose to null.",
    )


def of_kept_augmentation(preprocessing: Preprocessing) -> Notice | None:
    """The warning for a loader without augmentation, if a Dataset has a random transform that cannot be taken out."""
    recipes = list(preprocessing.dataset_recipes)
    for part in preprocessing.parts:
        if part.reader_traits.is_opaque:
            values = [value for dataset in datasets_within(part.source) for value in vars(dataset).values()]
            recipes += recipes_in([value for value in values if callable(value)])
    if not any(recipe.is_random for recipe in recipes):
        return None
    return Notice.warning(
        "augmentation-kept",
        f"{preprocessing.parts[0].origin} augments within its own __getitem__, which augment=False cannot turn off. "
        "Pass a copy with the evaluation transform as predict=...",
    )
