"""Everything that users' programs may rely on, one promise to a line, as the code has it today.

`python -m tests.release.surface` adds what is new to `public-api.txt`. It never removes a line.
"""

import ast
import inspect
import json
import re
from pathlib import Path

import click
import msgspec

import paceline
from paceline.api.openapi import openapi_document
from paceline.api.problems import STATUS_OF
from paceline.audit.export.history import TABLES
from paceline.audit.usage import UsageRow
from paceline.audit.verification import RulesReport
from paceline.audit.what_if.compare import Comparison
from paceline.cli import main
from paceline.client.lists import JobFilters, NodeFilters
from paceline.events import requests
from paceline.events.journal.reader import Verified
from paceline.events.manifests import cluster, jobs, probes, provisions, training
from paceline.events.outcomes import Outcome
from paceline.events.wire import bodies as wire
from paceline.simulator import scenario, truth
from paceline.simulator.compare import Result
from paceline.simulator.report import Report
from paceline.sinks.kubernetes import keys

LISTED = Path(__file__).with_name("public-api.txt")
PACKAGE = Path(paceline.__file__).parent
INTERNAL = r"Step\.(__init__|outcome)"  # only a Worker makes a Step, or reads that
FOR_THE_DASHBOARD = ("/v1/map", "/v1/overview", "/v1/series", "/v1/watch/position", "may_lag")
REFERENCE = r'"#/(?:components/\w+|\$defs)/(\w+)"'
WRITTEN_AS_JSON = [Comparison, Outcome, Report, Result, RulesReport, UsageRow, Verified]
NAMES_IN_SOURCE = {
    "kubernetes": r'"(?:paceline/|\{PREFIX\})([a-z-]+)"',
    "metric": r'(?:"paceline_|_gauge\(\s*")([a-z_]+)"',
    "reason": r'\bReason\(\s*"(\w+)"',
    "rejection": r'\bRefusal\(\s*"(\w+)"',
    "variable": r'"(PACELINE_[A-Z_]+)',
}
KEY_TABLES = {
    "kubernetes key of a Kubeflow job": keys._OF_JOBS,
    "kubernetes key of a pod": keys._OF_PODS,
    "manifest Job": jobs.JOB_KEYS | jobs._ALIASES,
    "manifest Job groups": jobs.GROUP_KEYS,
    "manifest Job overrides": provisions.OVERRIDE_KEYS,
    "manifest Job probe": probes.PROBE_KEYS,
    "manifest Job secrets": provisions.SECRET_KEYS,
    "manifest Job training": training.HINT_KEYS,
    "manifest Pool": cluster.POOL_KEYS,
    "manifest Settings": cluster.SETTINGS_KEYS,
    "python filter of jobs": JobFilters.__annotations__,
    "python filter of nodes": NodeFilters.__annotations__,
    "request": requests._REQUEST_KEYS,
    "scenario": scenario._SCENARIO_KEYS,
    "scenario nodes": cluster.NODE_KEYS,
    "scenario simulate": truth.TRUTH_KEYS,
    "scenario timeline": scenario._STEP_KEYS,
}


def _commands(command, path):
    yield f"cli {path}"
    positions = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        names = [f"argument {positions.index(each) + 1}"] if each in positions else each.opts + each.secondary_opts
        for name in names:
            yield f"cli {path} {name}{' (required)' * each.required}"
        yield from (f"cli {path} {names[-1]} = {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _record_name(name):
    """Without the suffix that msgspec makes up for a generic."""
    return name.partition("_")[0]


def _shape(schema):
    """Its outline in a word or two. A named shape has lines of its own."""
    if "$ref" in schema:
        return _record_name(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(sorted(map(_shape, schema["anyOf"])))
    inner = schema.get("items") or schema.get("additionalProperties")
    return schema.get("type", "string" if "enum" in schema else "any") + (f" of {_shape(inner)}" if inner else "")


def _values(schema):
    return schema.get("enum") or [value for branch in schema.get("anyOf", ()) for value in _values(branch)]


def _records(roots, schemas):
    """The fields of every named shape that can be reached from these."""
    names = re.findall(REFERENCE, json.dumps(roots))
    for name in names:
        names += sorted(set(re.findall(REFERENCE, json.dumps(schemas[name]))) - set(names))
        for key, field in schemas[name].get("properties", {}).items():
            yield f"json {_record_name(name)}.{key}: {_shape(field)}"
            yield from (f"json {_record_name(name)}.{key} = {value}" for value in _values(field))


def _routes():
    document = openapi_document()
    paths = {path: methods for path, methods in document["paths"].items() if path not in FOR_THE_DASHBOARD}
    for path, methods in paths.items():
        for method, operation in methods.items():
            route, answer = f"http {method.upper()} {path}", operation["responses"]["200"]["content"]
            yield from (f"{route} gives {media} {_shape(body['schema'])}" for media, body in answer.items())
            for each in operation.get("parameters", ()):
                if each["name"] not in FOR_THE_DASHBOARD:
                    yield f"{route} takes {each['name']}{' (required)' * each.get('required', False)}"
    yield from _records(paths, document["components"]["schemas"])
    yield from (f"http error {code} is {status}" for code, status in STATUS_OF.items())
    yield from (f"http header {name}" for name in (wire.POSITION_HEADER, wire.NEXT_PAGE_HEADER))


def _signature(name, arguments):
    """`arguments` is the syntax of a method's, so that PyTorch need not be there to list `paceline.elastic`."""
    yield f"python {name}()"
    placed = (arguments.posonlyargs + arguments.args)[1:]
    for position, each in enumerate(placed, 1):
        required = position <= len(placed) - len(arguments.defaults)
        yield f"python {name}() argument {position}: {each.arg}{' (required)' * required}"
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield f"python {name}() keyword {each.arg}{' (required)' * (default is None)}"


def _members(name, definition):
    yield from (
        f"python {name}.{each}" for each in re.findall(r"self\.([a-z]\w*)(?:: .*)? = ", ast.unparse(definition))
    )
    for member in definition.body:
        if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
            yield f"python {name}.{member.target.id}"
        elif isinstance(member, ast.FunctionDef) and not re.fullmatch(r"_[^_].*", member.name):
            is_property = any("property" in ast.unparse(each) for each in member.decorator_list)
            named = f"{name}.{member.name}"
            yield from [f"python {named}"] if is_property else _signature(named, member.args)


def _python():
    for name in paceline.__all__:
        yield f"python paceline.{name}"
        for base in getattr(paceline, name).__mro__:
            if base.__module__.startswith("paceline"):
                yield from _members(f"paceline.{name}", ast.parse(inspect.getsource(base)).body[0])
    for name in ("Step", "Worker"):
        module = ast.parse((PACKAGE / "elastic" / f"{name.lower()}.py").read_text())
        [definition] = (each for each in module.body if getattr(each, "name", "") == name)
        members = _members(f"paceline.elastic.{name}", definition)
        yield from (line for line in members if not re.search(INTERNAL, line))


def _names_in_source():
    files = [file for folder in PACKAGE.iterdir() if folder.is_dir() for file in folder.resolve().rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    return (f"{kind} {name}" for kind, pattern in NAMES_IN_SOURCE.items() for name in re.findall(pattern, source))


def surface():
    known_keys = (f"{table}: {key}" for table, known in KEY_TABLES.items() for key in known)
    columns = (f"export {name}: {each.name} {each.kind}" for name, table in TABLES.items() for each in table.columns)
    written = _records(*msgspec.json.schema_components(WRITTEN_AS_JSON))
    return {*_commands(main, "paceline"), *_routes(), *_python(), *_names_in_source(), *known_keys, *columns, *written}


def listed():
    return set(LISTED.read_text().splitlines())


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in sorted(surface() | (listed() if LISTED.exists() else set()))))
