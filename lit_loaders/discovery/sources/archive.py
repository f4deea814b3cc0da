"""The source for tar and zip files, which finds out whether they hold WebDataset samples or class folders."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lit_loaders.discovery.sources.archive_folders import label_by_folder
from lit_loaders.discovery.sources.webdataset import ShardScanner
from lit_loaders.labels.column import read_labels
from lit_loaders.sources.archive import ArchivedImage, ArchiveListing, ArchiveReader
from lit_loaders.sources.files import Paths
from lit_loaders.sources.tree import FileTree, is_image_name
from lit_loaders.storage.paths import join
from lit_loaders.storage.remote import remembering_listings
from lit_loaders.storage.saved_index import saved_index


class ArchiveSource(ArchiveReader):
    """A source of images in tar or zip files, which are read in place. They hold WebDataset samples or class folders.

    Args:
        paths: A path, a URL, a brace or glob pattern, or a list of these.
        image: The extension of the image, where a WebDataset sample has several.
        label: The extension of the label, such as "cls" or "txt", or a JSON field such as "json:species".
        as_names: Whether labels that are numbers are class names, instead of class indices.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    has_class_folders = True

    def __init__(
        self,
        paths: Paths,
        *,
        image: str | None = None,
        label: str | None = None,
        as_names: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(paths, storage_options)
        self._image = image
        self._label = label
        self._as_names = as_names
        key = ["archive", self._paths, image, label, as_names]
        self.use_archive_listing(saved_index(self.origin, key, lambda _: self._scan(), self.remote_versions))
        if image or label or as_names or len(self._paths) > 1:
            self.variant = [self._paths, image, label, as_names]

    @remembering_listings()
    def _scan(self) -> ArchiveListing:
        listing = ArchiveListing()
        images: list[ArchivedImage] = []
        labels: list[Any] = []
        other_files: list[str] = []
        for path in self._paths:
            listing.watch(path)
        for number, archive in enumerate(self._open_archives()):
            members = archive.members()
            samples = ShardScanner(archive, self._image, self._label).find_samples(members)
            for sample in samples:
                images.append(ArchivedImage(number, sample.name, sample.member))
                labels.append(sample.label)
            if samples:
                continue
            # This is no shard. A later member replaces an earlier one of its name, as it would when unpacked.
            for name, member in dict(members).items():
                if is_image_name(name):
                    images.append(ArchivedImage(number, name, member))
                    labels.append(None)
                else:
                    other_files.append(name)

        # This tree has none of the images, so it takes every folder for an empty one.
        ignored = dataclasses.replace(FileTree.of(other_files).finish().ignored, empty_folders=[])
        if not images:
            raise ignored.no_images_error(self.origin)
        listing.left_out = ignored.describe()
        if any(label is not None for label in labels):
            self._label_by_files(images, labels, listing)
        else:
            label_by_folder(self.origin, images, listing)
        return listing

    def _label_by_files(self, images: list[ArchivedImage], cells: list[Any], listing: ArchiveListing) -> None:
        """Fills the listing with the images in their stored order, and with the contents of their label files."""

        def image_path(row: int) -> str:
            image = images[row]
            return join(self._paths[image.archive], image.name)

        labels = read_labels(cells, image_path, separator=False, as_names=self._as_names)
        listing.set_labels(labels, "the file beside each image")
        listing.set_images(images)
