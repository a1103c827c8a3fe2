"""Jobs to start from, each with the kind of work that it suits. Counts are left for a launch line to give."""

from typing import Any

from mpiflow.web.models import Template

_HELLO = 'echo "rank $RANK of $WORLD_SIZE on $(hostname)" | tee "$MPIFLOW_OUTPUT/rank-$RANK.txt"'


def templates(*, local: bool) -> list[Template]:
    image = {} if local else {"image": "registry.example/team/train:1.0"}
    data = (
        {"code": {"uri": "."}}
        if local
        else {"code": {"uri": "s3://BUCKET/code/"}, "dataset": {"uri": "s3://BUCKET/data/"}}
    )
    store = {"checkpoints": {"to": "checkpoints" if local else "s3://BUCKET/runs", "keep": 3}}
    gpus = {} if local else {"resources": {"gpus": 8, "memory": "256Gi"}}

    def template(name: str, title: str, description: str, **job: Any) -> Template:
        return Template(id=name, title=title, description=description, job={"name": name, **image, **job})

    return [
        template(
            "hello",
            "Hello",
            "Each rank prints where it runs. Use it to try out an image, a queue or a namespace.",
            command=["sh", "-c", _HELLO],
            workers=2,
        ),
        template(
            "ddp",
            "PyTorch data-parallel",
            "A script that you would start with torchrun, using DDP, FSDP or Lightning. Paste its line as it is.",
            command=["python", "train.py"],
            **data | store | gpus,
        ),
        template(
            "finetune",
            "Transformers fine-tuning",
            "A Trainer script, with a base model from the Hub. It saves into $MPIFLOW_CHECKPOINTS.",
            command=["python", "train.py", "--model", "$MPIFLOW_MODEL", "--output_dir", "$MPIFLOW_CHECKPOINTS"],
            model={"uri": "hf://HuggingFaceTB/SmolLM2-135M"},
            **data | store | gpus,
        ),
        template(
            "mpi",
            "MPI program",
            "A program that calls MPI itself, as with mpi4py or Horovod. Paste its mpirun line as it is.",
            command=f"mpirun -np {2 if local else 4} python simulate.py",
            code=data["code"],
            **({} if local else {"resources": {"cpu": "4", "memory": "8Gi"}}),
        ),
    ]
