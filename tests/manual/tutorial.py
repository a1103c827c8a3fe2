"""The tutorial's reader, with a namespace whose site has a package index and a mirror of the Hub.

The tests' images have no PyTorch, so the script, the packages and the model are stand-ins. `make test-tutorial` names
the real ones in MPIFLOW_TEST_TUTORIAL.
"""

import os
import shutil
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from cluster.harness.host import NODE_IP
from cluster.harness.node import load
from manual.samples import REPOSITORY, TUTORIAL, blocks, run
from support.hub import Hub
from support.needs import missing
from support.package_index import package_index, wheel
from torch_ddp import image

REAL = os.environ.get("MPIFLOW_TEST_TUTORIAL")
STAND_IN = """\
import os, shutil, sys
import accelerate, transformers

given = dict(zip(sys.argv[2::2], sys.argv[3::2]))
assert os.environ["WORLD_SIZE"] == "2" and given["--resume-from"] == "" and os.listdir(given["--data"])
if os.environ["RANK"] == "0":
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(f"{given['--model']}/{name}", f"{given['--output']}/{name}")
    print({"eval_loss": 2.5})
"""


@dataclass
class Reader:
    space: object
    folder: Path
    image: str

    def personal(self, text):
        """The page's text, with this reader's names."""
        space, stock_image = self.space, yaml.safe_load(blocks(TUTORIAL, "yaml")[0])["image"]
        for printed, own in {
            "-n ml": f"-n {space.namespace}",
            '"ml"': f'"{space.namespace}"',
            "s3://team/": f"s3://{space.bucket}/",
            '"team"': f'"{space.bucket}"',
            "distilbert/distilgpt2": "org/name",
            "cpu: 1,": "cpu: 100m,",
            stock_image: self.image,
        }.items():
            text = text.replace(printed, own)
        return text

    def save(self, name, *texts):
        (self.folder / name).write_text(self.personal("".join(texts)))

    def type(self, start):
        """Runs the page's commands that start so: kubectl as the admin, and all else with only the user's role."""
        lines = [line for text in blocks(TUTORIAL, "sh") for line in text.splitlines() if line.startswith(start)]
        assert lines
        kubeconfig = self.space.cluster.admin_kubeconfig if start == "kubectl" else self.space.kubeconfig
        env = os.environ | {"KUBECONFIG": str(kubeconfig)}
        return "".join(run(self.personal(line), self.folder, env, timeout=1500) for line in lines)

    def add_the_bucket(self):
        self.save("s3.env", *(f"{name}={value}\n" for name, value in self.space.s3_env.items()))
        self.type("kubectl")
        self.save("sft.yaml", *blocks(TUTORIAL, "yaml"))


@contextmanager
def reader_with_a_job(cluster, folder):
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("our own test cluster, whose pods can reach this process")
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    if REAL:
        load([image.build(os.environ["MPIFLOW_TEST_TORCH_PYTHON"])])
        wheels, model = _files(Path(REAL, "wheels")).items(), _files(Path(REAL, "model"))
    else:
        (folder / "examples/hf_finetune/code/train.py").write_text(STAND_IN)
        wheels = [wheel(name, "1.0") for name in ("transformers", "accelerate")]
        model = {"config.json": b"{}", "model.safetensors": b"\x08" + bytes(7) + b"{}      ", "merges.txt": b"a b"}
    with package_index(*wheels, host=NODE_IP) as index, closing(Hub(host=NODE_IP)) as hub:
        hub.commit(model)
        mirrors = yaml.safe_dump({"mirrors": [{"prefix": "hf://", "to": [hub.url]}]})
        space = cluster.new_space(config={"pip_index": index.url, "mirrors": mirrors})
        reader = Reader(space, folder, image.NAME if REAL else cluster.images["openmpi5"])
        reader.type("mkdir")
        reader.save("sft.yaml", blocks(TUTORIAL, "yaml")[0])
        yield reader


def _files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
