"""Finds the samples of a WebDataset shard, in which files such as 001.jpg and 001.cls share the key 001."""

import json
from typing import Any, NamedTuple

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.discovery.vocabulary import LABEL_FIELDS, LABEL_SUFFIXES
from lit_loaders.sources.archive import NamedMember, OpenArchive
from lit_loaders.sources.tree import is_image_name, is_sample_name
from lit_loaders.storage.members import Member


class ShardSample(NamedTuple):
    """A sample's image, and the contents of its label file or None."""

    name: str
    member: Member
    label: Any


class _FileGroup(NamedTuple):
    """Files that share a key, by their extension in lower case and without its dot."""

    key: str
    files: dict[str, NamedMember]


class ShardScanner:
    """A finder of the samples in one open archive. `image` and `label` are the arguments of ArchiveSource."""

    def __init__(self, archive: OpenArchive, image: str | None, label: str | None) -> None:
        self._archive = archive
        self._path = archive.path
        self._image = image
        self._label = label
        label_suffix, _, json_field = (label or "").partition(":")
        self._label_suffixes = [label_suffix.lower()] if label_suffix else [*LABEL_SUFFIXES, "json"]
        self._json_fields = [json_field] if json_field else list(LABEL_FIELDS)

    def find_samples(self, members: list[NamedMember]) -> list[ShardSample]:
        """The samples in stored order. There are none if the archive has no labels, and the user named no extension."""
        is_declared_shard = bool(self._image or self._label)
        label_endings = tuple(f".{suffix}" for suffix in self._label_suffixes)
        label_stems = {name.rpartition(".")[0] for name, _ in members if name.lower().endswith(label_endings)}
        if not label_stems and not is_declared_shard:
            return []

        all_groups = _merge_runs(_runs_of_one_key(members, label_stems))
        # A label without an image is kept, so that `_only_image` reports it.
        groups = [group for group in all_groups if _image_suffixes(group) or group.files.keys() & LABEL_SUFFIXES]
        labels = [self._read_label(group) for group in groups]
        if not is_declared_shard and all(label is None for label in labels):
            return []

        samples = []
        for group, label in zip(groups, labels, strict=True):
            name, member = self._only_image(group)
            if label is None and self._label:
                label = ""  # the user expects a label, and `read_labels` reports an empty one
            samples.append(ShardSample(name, member, label))
        return samples

    def _only_image(self, group: _FileGroup) -> NamedMember:
        suffixes = _image_suffixes(group)
        if self._image:
            suffixes = [suffix for suffix in suffixes if suffix == self._image.lower()]
        if len(suffixes) != 1:
            raise DataError(
                f"{self._path}/{group.key} has the files {format_list(group.files)}, where one image was expected. "
                "If there are several, choose with ArchiveSource(..., image=EXTENSION)."
            )
        return group.files[suffixes[0]]

    def _read_label(self, group: _FileGroup) -> Any:
        for suffix in self._label_suffixes:
            if suffix not in group.files:
                continue
            name, member = group.files[suffix]
            data = self._archive.read(member)
            if name.lower().endswith("json"):
                return self._label_in_json(name, data)
            return data
        return None

    def _label_in_json(self, name: str, data: bytes) -> Any:
        try:
            record = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self._path}/{name} is not valid JSON: {error}") from None
        if isinstance(record, str | int):
            return record
        if isinstance(record, dict):
            for field in self._json_fields:
                if field in record:
                    return record[field]
        return None


def _image_suffixes(group: _FileGroup) -> list[str]:
    """The extensions of a group's images. Arrays and DICOM files count only where there is no ordinary image."""
    images = [suffix for suffix in group.files if is_image_name("." + suffix)]
    return images or [suffix for suffix in group.files if is_sample_name("." + suffix)]


def _runs_of_one_key(members: list[NamedMember], label_stems: set[str]) -> list[_FileGroup]:
    """Groups neighbouring files that have the same key and different extensions.

    A key ends at the first dot, unless it takes more to pair an image with a label, as for x.rf.1.jpg and x.rf.1.cls.
    A stem is a name up to its last dot.
    """
    paired_stems = label_stems & {name.rpartition(".")[0] for name, _ in members if is_sample_name(name)}
    runs: list[_FileGroup] = []
    for name, member in members:
        folder, _, file_name = name.rpartition("/")
        before_dot, _, suffix = file_name.partition(".")
        key = f"{folder}/{before_dot}".lstrip("/")
        suffix = suffix.lower()
        stem = name.rpartition(".")[0]
        if key not in label_stems and stem in paired_stems:
            key = stem
            suffix = suffix.rpartition(".")[2]
        if not runs or runs[-1].key != key or suffix in runs[-1].files:
            runs.append(_FileGroup(key, {}))
        runs[-1].files[suffix] = (name, member)
    return runs


def _merge_runs(runs: list[_FileGroup]) -> list[_FileGroup]:
    """The files of each sample.

    As in WebDataset, a key that comes again is another sample. But archives that other tools made may hold a sample's
    files apart, or a corrected label at the end. So a run joins the latest sample of its key, unless both are complete.
    """
    samples = []
    latest_by_key: dict[str, _FileGroup] = {}
    for run in runs:
        latest = latest_by_key.get(run.key)
        if latest is None or (_is_complete(run) and _is_complete(latest)):
            latest_by_key[run.key] = run
            samples.append(run)
        else:
            latest.files.update(run.files)
    return samples


def _is_complete(group: _FileGroup) -> bool:
    """Whether a group has both an image and a file that is no image."""
    return 0 < len(_image_suffixes(group)) < len(group.files)
