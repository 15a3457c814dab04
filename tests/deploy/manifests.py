"""The files in deploy/, parsed."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def kubernetes():
    """What kustomization.yaml lists, by kind."""
    resources = [read(f"kubernetes/{name}") for name in read("kubernetes/kustomization.yaml")["resources"]]
    return {resource["kind"]: resource for resource in resources}
