import pytest

from mpiflow_initializers.metric_lines import parse_metrics


@pytest.mark.parametrize(
    "line",
    [
        ' 50%|###   | 2/4 [00:01<00:01, 2.00it/s]{"loss": 0.25}',
        '\r  0%|      | 0/4 [00:00<?, ?it/s]\r 25%|#     | 1/4 [00:01<00:01, 2.00it/s, loss=9]{"loss": 0.25}',
        "17it [00:03,  5.1it/s, lr={'a': 1}]{'loss': 0.25}",
        '3/10 \x1b[32m====\x1b[0m 2ms/step - loss: 9 {"loss": 0.25, "all": [{"loss": 1}]}',
        "{'loss': 0.25, 'val': {'loss': 0.9, 'f1': 1}}",
        "{'classes': [{'loss': 3}, {'loss': 4}], 'loss': 0.25, 'note': 'a } and a (', 'pair': (1, {'x': 2})}",
    ],
)
def test_only_top_level_numbers_count_also_behind_a_progress_bar(line):
    assert parse_metrics(line) == {"loss": 0.25}


def test_an_object_behind_other_text_is_no_metric():
    assert parse_metrics('Loaded the settings {"lr": 0.1}') == {}
