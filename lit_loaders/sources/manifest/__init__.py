"""Manifests: tables that list image files and their labels."""

# Objects that users have pickled name the class by this module.
from lit_loaders.sources.manifest.source import ManifestSource

__all__ = ["ManifestSource"]
