"""What a program learns from an error: its code, and the path of each field that is wrong."""

import pickle

import pytest

from mpiflow import InvalidJob, MPIJob, Problem, errors
from mpiflow.backends.kubernetes.api.client import ApiUnavailable, Forbidden
from mpiflow_initializers.s3.errors import Refused


def problems_of(text):
    with pytest.raises(InvalidJob) as caught:
        MPIJob.from_text(text)
    return caught.value.problems


def test_each_problem_has_its_fields_path():
    assert problems_of("name: a\ncommand: [b]\nresources: {gpu: 1}\nvolumes: [{pvc: data}]") == (
        ("resources.gpu", "Unknown key. Did you mean gpus?"),
        ("volumes[0].mount", "This is required. Add it, as in `mount: /data`."),
    )


def test_a_problem_with_no_field_says_where_it_is():
    [(field, message)] = problems_of("name: a\n\tcommand: b")

    assert field == ""
    assert message.startswith("job:2: This is not valid YAML")


def test_an_invalid_job_always_has_a_problem():
    assert InvalidJob("No.").problems == (("", "No."),)


@pytest.mark.parametrize("kind", [errors.InvalidJob, errors.KeyConflict, errors.WaitTimeout])
def test_problems_survive_pickling(kind):
    copy = pickle.loads(pickle.dumps(kind("No.", problems=[Problem("workers", "Too many.")])))

    assert (type(copy), str(copy), copy.problems) == (kind, "No.", (Problem("workers", "Too many."),))


def test_each_public_error_has_a_code_of_its_own():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, Exception)]

    assert len({kind.code for kind in kinds}) == len(kinds) > 10


def test_a_servers_error_has_our_code_and_not_the_servers():
    found = [ApiUnavailable("No.", 503), Forbidden("No.", 403), Refused("No.", 403, "AccessDenied")]

    assert [error.to_dict()["code"] for error in found] == ["unavailable", "forbidden", "store-refused"]
