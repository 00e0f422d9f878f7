"""Other systems' traces, to scenarios. A file is recognised by its content; a new kind is one entry in IMPORTERS."""

from collections.abc import Sequence
from pathlib import Path

from paceline.events.errors import InputError
from paceline.events.specs import DEFAULT_POOL
from paceline.files import Source, read_source
from paceline.files.documents import collector_paused
from paceline.importers.afs import AFS
from paceline.importers.alibaba import ALIBABA
from paceline.importers.philly import PHILLY
from paceline.importers.pollux import POLLUX
from paceline.importers.swf import SWF
from paceline.importers.trace import Importer, Options, Trace

__all__ = ["IMPORTERS", "Options", "Trace", "import_files", "import_sources", "is_trace"]

IMPORTERS = (ALIBABA, POLLUX, AFS, PHILLY, SWF)


def _importer_for(source: Source) -> Importer:
    for importer in IMPORTERS:
        if importer.recognises(source):
            return importer
    if not source.text.strip():
        raise InputError(f"{source.name}: this file is empty.")
    raise source.error(1, f"this is not {', nor '.join(importer.name for importer in IMPORTERS)}.")


def import_files(paths: Sequence[str | Path], options: Options) -> Trace:
    """One scenario from one or more files of the same kind."""
    return import_sources([read_source(path, strict=False) for path in paths], options)


def is_trace(source: Source) -> bool:
    return any(importer.recognises(source) for importer in IMPORTERS)


def import_sources(sources: list[Source], options: Options) -> Trace:
    importer = _importer_for(sources[0])
    for source in sources[1:]:
        if (other := _importer_for(source)) is not importer:
            raise InputError(f"{source.name} is {other.name}, but {sources[0].name} is not. Import them separately.")
    for option in options.__struct_fields__:
        if getattr(options, option) is not None and option not in ("order", *importer.options):
            raise InputError(f"--{option.replace('_', '-')} does not apply to {importer.name}.")
    with collector_paused():
        trace = importer.convert(sources, options)
    pool = {key: value for key in ("order", "policy") if (value := getattr(options, key))}
    return Trace({"pools": [{"name": DEFAULT_POOL, **pool}], **trace.scenario}, trace.notes) if pool else trace
