"""What can be said of the manifests without a cluster."""

import json
import re

import msgspec
import pytest

from gate import config
from gate.inject import sidecar
from tests.deploy.support import HEALTHY, LOOPING, ROOT, LocalPod, demo_pod, manifest, until
from tests.inject.support import deployment, engine, injected, load_all

CONFIG = manifest("base/config.yaml")["data"]["config.yaml"]
UNCOMMENTED = re.sub(r"(?m)^( *)#(?=\w|  - )", r"\1", CONFIG)


def test_the_base_has_the_sidecar_that_inject_adds():
    template = manifest("base/deployment.yaml")["spec"]["template"]

    base, added = template["spec"], injected(deployment(engine()))

    assert base["initContainers"] == added["initContainers"]
    assert base["volumes"][-2:] == added["volumes"]
    assert base["containers"][0]["lifecycle"] == added["containers"][0]["lifecycle"]
    assert base["terminationGracePeriodSeconds"] == added["terminationGracePeriodSeconds"]
    assert base["terminationGracePeriodSeconds"] > config.Retry().budget_seconds
    assert template["metadata"]["labels"][sidecar.LABEL] == "true"


def test_every_mention_of_the_image_has_the_projects_version():
    files = [path for folder in ("deploy", "docs") for path in (ROOT / folder).rglob("*") if path.is_file()]

    tags = {
        tag
        for path in files
        for tag in re.findall(rb"(?:loop-gate:|newTag: )(\d[\d.]*\d)", path.read_bytes())
    }

    assert tags == {sidecar.IMAGE.partition(":")[2].encode()}


def test_the_configmap_is_the_defaults():
    assert config.parse(CONFIG.encode()) == config.Config()


def test_the_whole_configmap_in_place_of_its_config_is_refused_as_such():
    with pytest.raises(config.ConfigError, match="this is a ConfigMap"):
        config.load(ROOT / "deploy/k8s/base/config.yaml")


def test_the_configmap_shows_every_setting_with_its_real_default():
    defaults = json.loads(json.dumps(config.Config().as_dict()))
    for rung in defaults["retry"]["ladder"]:
        for key in [key for key, value in rung.items() if value is None]:
            del rung[key]

    assert load_all(UNCOMMENTED)[0] == defaults


def test_every_setting_has_an_explanation_above_it():
    lines = [line.strip() for line in CONFIG.splitlines()]

    settings = [at for at, line in enumerate(lines) if re.match(r"#?\w+:", line)]

    assert settings
    assert [lines[at] for at in settings if not lines[at - 1].startswith("# ")] == []
    assert all(field.name in CONFIG for field in msgspec.structs.fields(config.Rung))


@pytest.mark.parametrize(
    ("data", "mode"), [({}, "shadow"), ({"config.yaml": "mode: enfroce"}, "off")], ids=["missing", "bad"]
)
def test_a_new_pod_serves_without_a_good_configmap_and_takes_one_later(tmp_path, data, mode):
    with LocalPod(demo_pod(), data, tmp_path) as pod:
        assert pod.ask(HEALTHY) == (None, "stop")
        assert pod.config()["mode"] == mode
        assert pod.config()["error"]

        pod.mount({"config.yaml": "mode: enforce"})
        until(lambda: pod.config()["mode"] == "enforce")

        assert pod.ask(LOOPING) == ("recovered", "stop")
