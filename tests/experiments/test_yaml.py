import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from simkit import InputError
from simkit.experiments.config import yaml_text
from simkit.experiments.config.source import read_source
from simkit.experiments.config.yaml_text import format_yaml, parse_yaml, read_yaml


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1E3", 1000.0),
        (".5", 0.5),
        ("010", 10),
        ("089", 89),
        ("1_000", 1000),
        ("0x10", 16),
        ("1:30", "1:30"),
        ("2024-05-12", "2024-05-12"),
        ("off", "off"),
        ("no", "no"),
        ("True", True),
        ("~", None),
        ("'10'", "10"),
        ("!!str 10", "10"),
    ],
)
def test_values_are_read_as_people_mean_them(text, value):
    read = parse_yaml(f"key: {text}", "f").value["key"]
    assert (read, type(read)) == (value, type(value))


def test_keys_are_text():
    assert list(parse_yaml("{off: 1, 010: 2, null: 3, 1.50: 4}", "f").value) == ["off", "010", "null", "1.50"]


def test_merges_yield_to_own_keys():
    root = parse_yaml("a: &base\n  x: 1\n  y: 2\nb:\n  <<: *base\n  y: 3\n", "f")
    assert root.value["b"] == {"x": 1, "y": 3}
    assert [root.line_of(key) for key in [("b", "x"), ("b", "y"), ("b", "absent")]] == [2, 6, 4]


def test_the_first_merge_wins_and_an_anchor_may_be_named_again():
    text = "a: &m {x: 1}\nb: &n {x: 2, y: 2}\nc: {<<: *m, <<: *n}\nd: &m {x: 3}\ne: {<<: [*m, *n]}\n"
    value = parse_yaml(text, "f").value
    assert (value["c"], value["e"]) == ({"x": 1, "y": 2}, {"x": 3, "y": 2})


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["\u20ac", "\u00e9", "\u00b0", "\u2026", "\u00ab\u00e9\u00bb"])
def test_a_short_file_is_not_taken_for_another_encoding(tmp_path, word, encoding):
    (tmp_path / "e.yaml").write_bytes(f"name: a {word}\n".encode(encoding))
    assert read_yaml(tmp_path / "e.yaml").value == {"name": f"a {word}"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding):
    (tmp_path / "e.yaml").write_bytes("name: caf\u00e9\r\nseed:\r\n\u00a0\u00a0a: 1\r\n".encode(encoding))
    assert read_yaml(tmp_path / "e.yaml").value == {"name": "caf\u00e9", "seed": {"a": 1}}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: 2\na: 3\n", 3, "duplicate key: it is also on line 1"),
        ("a:\n  b: {c: 1, c: 2}\n", 2, "a.b.c: duplicate key"),
        ("a:\n\tb: 1\n", 2, "tabs"),
        ("a: 1\nb: \u201cx\u201d\n", 2, "curly quotes"),
        ("a: {b: 1,000}\n", 1, "the comma before 000"),
        ("a: {b:1}\n", 1, "a colon and a space"),
        ("a: 1\nb:2\nc: 3\n", 2, "a colon needs a space"),
        ("```yaml\na: 1\n```\n", 1, "Markdown fence"),
        ('a: "C:\\data\\x.csv"\n', 1, "backslash"),
        ("a: 1\n---\nb: 2\n", 3, "second document"),
        ("a: [1, 2\nb: 3\n", 2, "from line 1"),
        ("a: !!python/object/apply:os.getcwd []\n", 1, "the tag"),
        ("a: &a [*a]\n", 1, "needs a finished &a"),
        ("a: 1\nb: \x07\n", 2, "control character"),
        ("a: " + "[" * 100_000, 1, "limit of 32 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named_with_their_line(text, line, cause):
    with pytest.raises(InputError, match=f"^f, line {line}: ") as error:
        parse_yaml(text, "f")
    assert cause in str(error.value)


def test_an_alias_bomb_is_refused():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 20)]
    with pytest.raises(InputError, match="aliases expand past the limit"):
        parse_yaml("\n".join(["l0: &l0 x", *levels]), "f")


def test_nesting_through_aliases_is_limited(tmp_path):
    levels = [f"l{n}: &l{n} {'[' * 25}*l{n - 1}{']' * 25}" for n in range(1, 100)]
    (tmp_path / "e.yaml").write_text("\n".join(["l0: &l0 x", *levels]))
    with pytest.raises(InputError, match=r"line 3: .* limit of 32 levels"):
        read_source(tmp_path / "e.yaml")


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(yaml_text, "MAX_VALUES", 10)
    with pytest.raises(InputError, match="limit of 10 values"):
        parse_yaml(str(list(range(10))), "f")


_TEXTS = st.text() | st.sampled_from(
    ["1e3", "089", "off", "NULL", "<<", "\u201cx", "a\u00a0b", "1:30", "007"]
)
_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXTS
)


@given(st.dictionaries(_TEXTS, _SCALARS | st.lists(_SCALARS, max_size=3), max_size=4))
def test_what_is_written_reads_back_here_and_elsewhere(value):
    text = format_yaml(value)
    assert parse_yaml(text, "f").value == value == yaml.safe_load(text)
