import gzip
import io
import json

import pytest
import yaml

from paceline.events.errors import InputError
from paceline.events.manifests import parse_manifest
from paceline.files import dump_yaml, read_documents, read_manifests

JOB = "kind: Job\nname: etl\ncommand: |\n  echo café\n  true\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(content, name="f.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def test_scalars_follow_yaml_1_2(write):
    [document] = read_documents(write("[no, on, 010, 1:30, 2024-01-02, 3.10, 1_000, 12, -0.5, true, ~, '7', !!str 8]"))
    assert document.value == ["no", "on", "010", "1:30", "2024-01-02", "3.10", "1_000", 12, -0.5, True, None, "7", "8"]


def test_a_spelling_is_kept_as_text_and_still_serves_as_a_number(write):
    keys = "instances: 010\nretries: 0x10\ngang: True\nresources: {cpu: 0.50}\nenv: {V: 3.10, Z: 010, T: True}"
    [manifest] = read_manifests(write(JOB + keys))
    spec = manifest.spec
    assert (spec.instances, spec.retries, spec.gang, spec.groups[0].resources) == (10, 16, True, {"cpu": 500})
    assert spec.env == {"V": "3.10", "Z": "010", "T": "True"}
    assert parse_manifest(json.loads(json.dumps(manifest.mapping))) == spec


@pytest.mark.parametrize(
    "content",
    [
        *(JOB.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        JOB.replace("\n", "\r\n"),
        JOB.replace("\n", "\r"),
        gzip.compress(JOB.encode(), mtime=0),
        f"%YAML 1.2\n---\n# nothing\n---\n{JOB}...\n",
        '{kind: Job, name: etl, command: "echo café\\ntrue\\n"}',
        json.dumps(yaml.safe_load(JOB), indent="\t"),
    ],
    ids=range(11),
)
def test_however_a_file_is_saved(write, content):
    [manifest] = read_manifests(write(content))
    assert manifest.spec.groups[0].command[-1] == "echo café\ntrue\n"


@pytest.mark.parametrize(
    "content",
    [
        "{kind: Pool, name: /a}\n---\n{kind: Pool, name: /b}",
        "- {kind: Pool, name: /a}\n\n- {kind: Pool, name: /b}",
        '{"kind": "Pool", "name": "/a"}\n\n{"kind": "Pool", "name": "/b"}',
        '[{"kind": "Pool", "name": "/a"},\n\n{"kind": "Pool", "name": "/b"}]',
    ],
)
def test_many_manifests_in_a_file(write, content):
    found = [(manifest.spec.name, manifest.place) for manifest in read_manifests(write(content))]
    assert found == [("/a", "f.yaml:1"), ("/b", "f.yaml:3")]


def test_a_folder_and_standard_input(write, monkeypatch):
    write('{"kind": "Pool", "name": "/a"}', "a.json")
    write(JOB, "b.yml")
    write("not a manifest", "notes.txt")
    assert [manifest.spec.name for manifest in read_manifests(".")] == ["/a", "etl"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(JOB.encode())))
    assert [manifest.place for manifest in read_manifests("-")] == ["<stdin>:1"]


def test_anchors_and_merges(write):
    [document] = read_documents(write("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}\nc: *base"))
    assert document.value == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))
JSON_JOB = '{"kind": "Job", "name": "\\u006a", "env": {"A": "}\\""},\n"command": ["a",\n%s]\n%s}'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.yaml", JOB + "resources:\n  memory: 512", r"7: resources.memory is 512 bytes, .* Did you mean 512Mi\?"),
        ("f.yaml", f"---\n---\n{JOB}---\n\nkind: Job\nname: b", "10: command is missing"),
        ("f.yaml", JOB + "groups:\n- name: a\n- name: b\n  instances: 0", r"9: groups\[1\].instances must"),
        ("f.yaml", JOB + "name: again", "6: the key 'name' appears twice"),
        ("f.yaml", "kind: Job\nenv:\n\tA: b", "3: this line is indented with a tab"),
        ("f.yaml", "kind: Job\ncommand: [a, b\nname: x\n", "3: this is not valid YAML.*began on line 2"),
        ("f.yaml", "kind: Job\nname: {{ name }}", "2: a key must be plain text"),
        ("f.yaml", "a: &a\n  - *a", "2: the alias 'a' names no complete anchor"),
        ("f.yaml", ALIAS_BOMB, "10: aliases expand"),
        ("f.yaml", "a: " + "[" * 40 + "]" * 40, "1: values are nested"),
        ("f.yaml", "a: " + "[" * 50_000, "1: .*nest"),
        ("f.yaml", "a: !!python/name:len x", "1: the tag"),
        ("f.yaml", "a: 1\nb: \0", r"2: YAML cannot hold the character U\+0000"),
        ("f.yaml", JOB.encode("latin-1"), "4: byte 0xe9 is not UTF-8"),
        ("f.yaml", "kind:\xa0Job\nname: j", "1: this line has a no-break space"),
        ("f.json", '// note\n\n{\n"a": 1}', "1: this is not valid JSON"),
        ("f.yaml", "just words", "1: the document must be a mapping"),
        ("f.yaml", "# nothing\n", " there is no manifest"),
        ("f.yaml", gzip.compress(JOB.encode(), mtime=0)[:-9], " this gzip file is damaged"),
        ("f.json", JSON_JOB % ("{}", ""), r"3: command\[1\] must be text"),
        ("f.json", JSON_JOB % ("1", ', "gang": 1'), "4: gang must be true or false"),
        ("f.json", JSON_JOB % ("1", ', "name": "k"'), "4: the key 'name' appears twice"),
        ("f.json", JSON_JOB % ("", ""), "2: JSON allows no comma"),
        ("f.json", JSON_JOB % ("b", ""), "3: this is not valid JSON"),
        ("f.json", JSON_JOB % ("9" * 5000, ""), "3: a number has too many digits"),
        ("f.json", '{"kind":\n"Job"\n', "2: the JSON ends before"),
        ("f.json", "[\n" + "[" * 50_000, "2: values are nested"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_errors_give_file_line_and_cause(write, name, content, message):
    with pytest.raises(InputError, match=f"^{name}:{message}"):
        read_manifests(write(content, name))


def test_a_missing_file():
    with pytest.raises(InputError, match=r"^absent\.yaml: No such file"):
        read_manifests("absent.yaml")


def test_written_yaml_reads_back_here_and_as_yaml_1_1(write):
    texts = ["no", "null", "3.10", "12", "", "a: b", "#", "2Gi", "1h", "é😀", "\x85\u2028\x7f\n", "<<", "/a"]
    value = {"texts": texts, "rows": [{text: text for text in texts}, {"n": [1, 0.5, True, None]}], "none": []}
    assert read_documents(write(dump_yaml(value)))[0].value == value
    assert yaml.safe_load(dump_yaml(value)) == value
