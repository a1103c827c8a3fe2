import asyncio
import os

from mpiflow.agent.hangs.watch import Watch, newest_file


def test_the_newest_file_is_found_at_any_depth_but_not_through_links_or_among_those_of_wandb(tmp_path):
    (tmp_path / "step-2/shards").mkdir(parents=True)
    (tmp_path / "wandb").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path)
    for name, time in {"a": 10, "step-2/shards/b": 30, "step-2/c": 20, "loop": 5, "wandb/d": 40}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time), follow_symlinks=False)

    assert newest_file(tmp_path) == 30
    assert newest_file(tmp_path / "missing") is None


def test_a_stall_needs_no_answer_from_the_workers():
    async def look(deep):
        raise TimeoutError

    fault = asyncio.run(Watch(None, 0.1, 2, [], look, print).run())

    assert fault.startswith("fault kind=stall hung=")
