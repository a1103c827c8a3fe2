"""Reading real TensorBoard event files."""

import shutil
import struct
import time

import numpy
import pytest
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from mpiflow_initializers.metric_lines import parse_metrics
from mpiflow_initializers.tensorboard.lines import read_lines


class Reader:
    def __init__(self, folder, began=None):
        self.folder, self.cursor = folder, {"began": began or time.time(), "log": "saved.log", "log_offset": 0}

    def read(self, last=False):
        files = [(str(path.relative_to(self.folder)), 0) for path in sorted(self.folder.rglob("*tfevents*"))]
        lines, self.warnings, self.answers = [], [], 0
        while not self.answers or answer["more"]:  # noqa: F821
            answer = read_lines(self.folder, files, self.cursor, last=last)
            self.cursor, self.answers = answer["cursor"], self.answers + 1
            lines += answer["lines"]
            self.warnings += answer["warnings"]
        return [parse_metrics(text) for _, text in lines]


def written(folder, steps, tag="loss"):
    with SummaryWriter(str(folder)) as writer:
        for step in steps:
            writer.add_scalar(tag, step / 10, step)
    [file] = folder.iterdir()
    return file


def test_scalars_are_read_and_all_else_is_passed_over(tmp_path):
    with SummaryWriter(str(tmp_path / "a")) as writer:
        writer.add_text("notes", "words", 1)
        writer.add_scalar("train/loss", 0.1, 1)
        writer.add_histogram("weights", numpy.arange(9), 1)
        writer.add_scalar("zero", 0, 1)
        writer.add_scalar("train/loss", float("nan"), 2)

    assert Reader(tmp_path).read() == [{"step": 1, "train/loss": 0.1, "zero": 0}, {"step": 2, "train/loss": None}]


@pytest.mark.parametrize(
    ("tensor", "wanted"),
    [
        ({"dtype": "DT_FLOAT", "float_val": [0.3]}, 0.3),
        ({"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", 0.3)}, 0.3),
        ({"dtype": "DT_DOUBLE", "double_val": [1 / 3]}, 1 / 3),
        ({"dtype": "DT_INT64", "int64_val": [-5]}, -5),
        ({"dtype": "DT_HALF", "half_val": [0x3E00]}, 1.5),
        ({"dtype": "DT_BFLOAT16", "tensor_content": b"\xc0\x3f"}, 1.5),
        ({"dtype": "DT_FLOAT", "float_val": [1], "tensor_shape": {"dim": [{"size": 3}]}}, None),
        ({"dtype": "DT_STRING", "string_val": [b"1"]}, None),
    ],
)
def test_a_tensor_with_no_dimensions_is_a_scalar(tmp_path, tensor, wanted):
    with SummaryWriter(str(tmp_path / "a")) as writer:
        writer.file_writer.add_summary(Summary(value=[{"tag": "loss", "tensor": tensor}]), 4)

    assert Reader(tmp_path).read() == ([] if wanted is None else [{"step": 4, "loss": wanted}])


def test_a_file_that_grows_a_byte_at_a_time_gives_each_point_once(tmp_path):
    file = written(tmp_path / "a", [1, 2, 3])
    whole, reader, found = file.read_bytes(), Reader(tmp_path), []

    for size in range(len(whole) + 1):
        file.write_bytes(whole[:size])
        found += reader.read(last=True)
        assert not reader.warnings

    assert found == [{"step": step, "loss": step / 10} for step in (1, 2, 3)]


def test_damage_is_reported_and_never_read_as_a_value(tmp_path):
    file = written(tmp_path / "a", [1, 2, 3])
    whole = file.read_bytes()
    for at in range(whole.index(b"brain.Event:2") + 17, len(whole)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        reader = Reader(tmp_path)

        found = reader.read(last=True)

        assert len(found) < 3
        assert all(each["loss"] == each["step"] / 10 for each in found)
        assert reader.warnings or [each["step"] for each in found] == [1, 2]  # A torn end is what a kill leaves.


def test_a_copy_is_not_read_again_and_an_old_file_not_at_all(tmp_path):
    written(tmp_path / "a", [1])
    shutil.copytree(tmp_path / "a", tmp_path / "step-1")

    assert Reader(tmp_path).read() == [{"step": 1, "loss": 0.1}]
    assert Reader(tmp_path, began=time.time() + 3600).read() == []


def test_a_tag_in_a_second_folder_takes_its_name_and_a_printed_one_is_left_out(tmp_path):
    written(tmp_path / "train", [1])
    written(tmp_path / "validation", [2])
    written(tmp_path / "other", [3], tag="lr")
    (tmp_path / "saved.log").write_text('[rank 0] {"loss": 1, "size": 8}\n[rank 0] {"step": 3, "lr": 0.3}\n')

    assert Reader(tmp_path).read() == [{"step": 1, "loss": 0.1}, {"step": 2, "validation/loss": 0.2}]


def test_a_long_file_comes_in_pieces(tmp_path):
    written(tmp_path / "a", range(2500), tag="x" * 80)
    reader = Reader(tmp_path)

    assert [each["step"] for each in reader.read()] == list(range(2500))
    assert reader.answers > 1
