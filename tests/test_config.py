import pytest

from aso_ray import InputError, load_config
from aso_ray.config.grid import load_grid
from aso_ray.config.sources import PRESETS, read_tree
from tests.support import command, train


@pytest.mark.parametrize("path", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_preset_and_sweep_file_loads(path):
    reads_files = read_tree(path)["workload"] in ("ssl", "odl")
    assert load_grid(path.stem, ["data.path=somewhere"] * reads_files)


def test_a_new_name_takes_the_presets_settings_for_it_or_its_defaults():
    config = load_config("markov", ["method.name=mag"])
    assert config.to_dict()["method"] == {"name": "mag", "j_max": 5, "unit": None}
    config = load_config("demo", ["model.head_hidden=9", "model.name=resnet18"])
    assert (config.task.model.head_hidden, config.task.model.head_output) == (9, 128)
    assert load_config("demo", ["optim.rate=7", "method.name=mag"]).task.optim.rate == 7


def test_a_file_as_people_save_it_extends_a_preset_and_outranks_its_cases(tmp_path):
    text = (
        "\ufeffextends: demo\r\nmax_samples: 1e3\r\noptim.rate: 1e-4\r\nmethod:\r\n  name: mag\r\n"
    )
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    task = load_config(tmp_path / "mine.yaml").task
    assert (task.max_samples, task.optim.rate, task.optim.momentum) == (1000, 1e-4, 0.9)


@pytest.mark.parametrize("text", ["a b", 'it\'s "$HOME"', "a: #b", "[1]", "007", "x,y"])
def test_a_path_arrives_as_text(text):
    assert load_config("demo", [f"data.path={text}"]).task.data.path.name == text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method.windw=3", "method.windw: unknown key. Did you mean method.window"),
        ("metod.window=3", "metod.window: unknown key. Did you mean method.window"),
        ("rate=0.1", "Did you mean optim.rate"),
        ("method.kappa=3", "method.kappa: not a setting of method.name=aso"),
        ("method.name=asso", "method.name: expected one of .*'aso', .*not 'asso'"),
        ("method=sgd", "method: is a section.*method.name"),
        ("method.window=99", "method: window .99. is wider"),
        ("batch_size=many", "batch_size: .*integer.*'many'"),
        ("cluster.actors=-1", "cluster.actors: .*0"),
        ("data.generated=null", "data.path="),
        ("workload=sll", "workload: expected one of"),
        ("seed", "expected key=value"),
    ],
)
def test_a_wrong_key_or_value_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "seed is given twice.*line 2"),
        ("seed: 1\n\tbatch_size: 2\n", "line 2"),
        ("", "key: value"),
        ("extends: bad.yaml", "circle"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        load_config(tmp_path / "bad.yaml")


def test_a_grid_is_the_product_of_its_axes_and_overrides_replace_them():
    points = load_grid("paper-figure6-ucf101", ["data.path=x", "seed=7,8"])
    assert len(points) == 2 * (10 + 1)
    assert points[-1].choices == {"method.name": "aso", "seed": 8}


def test_the_command_exits_with_2_and_one_line_for_bad_input(tmp_path):
    result = command("run", "ucf101", "data.path=nowhere", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "nowhere does not exist" in result.stderr
    assert not list(tmp_path.iterdir())


def test_anchors_that_nest_without_bound_are_refused(tmp_path):
    nested = "".join(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(40))
    for text in (f"a0: &a0 {{x: 1}}\n{nested}", "data: &self {more: *self}"):
        (tmp_path / "bad.yaml").write_text(text)
        with pytest.raises(InputError, match=r"bad.yaml: .*anchors"):
            load_config(tmp_path / "bad.yaml")
    (tmp_path / "good.yaml").write_text("extends: demo\nseed: &n 7\nbatch_size: *n")
    assert load_config(tmp_path / "good.yaml").task.batch_size == 7


@pytest.mark.parametrize("key", ["optim.schedule", "data.augment_more", "epochs"])
def test_a_key_that_is_close_to_none_gets_no_suggestion(key):
    with pytest.raises(InputError, match=rf"^{key}: unknown key$"):
        load_config("demo", [f"{key}=1"])


def test_a_backbone_is_suggested_only_where_one_is_close(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean resnet18\?"):
        train("demo", tmp_path, "model.name=resnet-18")
    with pytest.raises(InputError, match=r"dinov2-small'\. Give timm/NAME, small_cnn"):
        train("demo", tmp_path, "model.name=facebook/dinov2-small")
