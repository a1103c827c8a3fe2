"""TensorBoard's event files are stored, and change nothing about which save counts."""

import pytest

from initializers.checkpoints.saves import files_in

HOSTS = ["gpu-7", "tmp-llama-abcd2345-1-node-0-0", "model-step-900-partial-0.corp.pt", "best-final.ckpt"]
LAYOUTS = {
    "transformers": ("runs/Dec31_12-00-00_{host}", "checkpoint-10/model.pt checkpoint-20/model.pt", "checkpoint-20"),
    "lightning": (
        "lightning_logs/version_0",
        "lightning_logs/version_0/checkpoints/epoch=0-step=10.ckpt",
        "lightning_logs/version_0/checkpoints/epoch=0-step=10.ckpt",
    ),
    "side by side": (".", "step-1.pt step-2.pt", "step-2.pt"),
    "a folder for each step": ("tb/step-30", "step-10/model.pt step-20/model.pt", "step-20"),
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_newest_save_is_resumed_and_the_event_file_stays(run, layout, host):
    folder, saves, newest = LAYOUTS[layout]
    run.save(saves)
    file = run.checkpoints / folder.format(host=host) / f"events.out.tfevents.1798718400.{host}.77.0"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"cut short")

    assert run.resume() == newest
    assert file.exists()
    found = run.do("collect", succeeded=False)
    assert found["checkpoints"][0]["name"] == newest
    assert not found["skipped"]


def test_event_files_do_not_make_a_fresh_start_look_resumed(run):
    run.save("old.pt events.out.tfevents.1798718400.gpu", into=run.output)
    run.resume()
    run.save("new.pt events.out.tfevents.1798718500.gpu", into=run.output)

    run.do("collect", succeeded=True)

    assert {name for name in files_in(run.output) if name.endswith(".pt")} == {"new.pt"}
