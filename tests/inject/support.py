import json
from pathlib import Path

from ruamel.yaml import YAML

from gate.inject import Options, inject

SAMPLES = sorted((Path(__file__).parent / "manifests").iterdir())


def load_all(text):
    """Read as kubectl does: by the rules of YAML 1.1."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return [document for document in yaml.load_all(text) if document is not None]


def run(source, **options):
    return inject(source.encode() if isinstance(source, str) else source, Options(**options))


def engine(**fields):
    return {"name": "model", "image": "vllm/vllm-openai:latest", **fields}


def deployment(*containers, name="llm", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": list(containers), **spec}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"template": template},
    }


def injected(workload, **options):
    """The pod spec that inject makes of a workload."""
    return load_all(run(json.dumps(workload), **options)[0])[0]["spec"]["template"]["spec"]


def gate_flag(spec, flag):
    args = spec["initContainers"][-1]["args"]
    return args[args.index(flag) + 1] if flag in args else None
