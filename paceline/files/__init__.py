"""Reading the files that users write. Every error is `file:line: cause`."""

from paceline.files.documents import Document, read_documents
from paceline.files.manifests import Manifest, read_manifests
from paceline.files.source import Source, read_source
from paceline.files.yaml_writer import dump_yaml

__all__ = ["Document", "Manifest", "Source", "dump_yaml", "read_documents", "read_manifests", "read_source"]
