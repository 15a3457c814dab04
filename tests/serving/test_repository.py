import pytest

from bytemill.errors import InvalidArgument
from bytemill.serving.repository.layout import Repository
from bytemill.serving.repository.triton_config import VersionPolicy, parse_config_text

CLUTTER = ["README.md", ".DS_Store", "..data/x", "lost+found/x"]


@pytest.mark.parametrize(
    ("file", "version"),
    [
        ("model.onnx", 1),
        ("resnet50.int8.onnx", 1),
        ("7/model.onnx", 7),
        ("7/other.onnx", 7),
        ("7/model.onnx/model.onnx", 7),
        ("iris/2/model.onnx", 2),
        ("another-name/2/model.onnx", 2),
    ],
)
def test_the_layouts_that_kserve_mounts(tmp_path, file, version):
    for path in (tmp_path / "models" / name for name in (file, *CLUTTER)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    repository = Repository(tmp_path / "models", "iris", tmp_path / "scratch")
    assert "iris" in repository.names()
    files = repository.read("iris", repository.locate("iris")).files
    assert {number: found.path for number, found in files.items()} == {version: tmp_path / "models" / file}


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("version_policy: { latest: { num_versions: 3 }}", VersionPolicy(latest=3)),
        ("version_policy <latest <>>", VersionPolicy(latest=1)),
        ("version_policy {\r\n specific { versions: 1, versions: 4 }\r\n}\r\n", VersionPolicy(specific=(1, 4))),
        ('# version_policy { latest {} }\nparameters { key: "}#" value { string_value: "a" \'b\' } }', VersionPolicy()),
        ("input [{ dims: [-1, 3] }, { dims: [] }]; version_policy { all {} }", VersionPolicy()),
    ],
)
def test_config_files_as_people_write_them(text, policy):
    assert parse_config_text(text).policy == policy


@pytest.mark.parametrize(
    "text",
    [
        "version_policy { newest {} }",
        "version_policy { latest { num_versions: two } }",
        'default_model_filename: "../../secret"',
        'output { name: "y" label_filename: "/etc/hostname" }',
        "input [",
        "a {" * 5000,
        '{"name": "json"}',
    ],
    ids=lambda text: text[:30],
)
def test_bad_config_files_are_refused(text):
    with pytest.raises(InvalidArgument):
        parse_config_text(text)


def test_a_key_that_has_an_effect_is_not_reported_as_ignored():
    assert parse_config_text('output { name: "y" label_filename: "labels.txt" }').ignored_keys == ()
    assert parse_config_text('output { name: "y" dims: [3] }').ignored_keys == ("output",)
