"""S3's web addresses, and mirrors files that share settings."""

import pytest

from mpiflow import MPIJob
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.locations import parse
from mpiflow_initializers.mirrors.config import Mirrors, Target
from mpiflow_initializers.staging.stage import stage

KEYS = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}


@pytest.mark.parametrize(
    ("url", "uri"),
    [
        ("https://s3.console.aws.amazon.com/s3/buckets/data?region=us-east-1&prefix=a+b/c%2B/", "s3://data/a b/c+/"),
        ("https://eu-west-1.console.aws.amazon.com/s3/object/data?prefix=a/b.csv", "s3://data/a/b.csv"),
        ("https://console.aws.amazon.com/s3/buckets/data/a/?region=us-east-1&tab=overview", "s3://data/a/"),
        ("https://console.aws.amazon.com/s3/buckets/data", "s3://data/"),
        ("https://my.data.s3.eu-west-1.amazonaws.com/a%20b/", "s3://my.data/a b/"),
        ("https://s3.amazonaws.com/data/a/", "s3://data/a/"),
        ("https://data.s3-us-west-2.amazonaws.com", "s3://data/"),
    ],
)
def test_a_console_page_or_a_folders_link_is_its_s3_uri(url, uri):
    job = MPIJob(name="a", command="a", dataset=url, checkpoints=url)

    assert (job.dataset.uri, job.checkpoints.to, str(parse(url, Credentials({}, {})))) == (uri, uri, uri)


def test_an_objects_link_at_aws_may_be_public_unless_the_source_has_keys_of_its_own():
    url = "https://data.s3.amazonaws.com/a.csv"

    assert str(parse(url, Credentials({}, KEYS))) == url
    assert str(parse(url, Credentials(KEYS, {}))) == "s3://data/a.csv"
    assert parse(f"{url}?X-Amz-Signature=1", Credentials(KEYS, {})).url == f"{url}?X-Amz-Signature=1"


def test_a_link_into_the_configured_store_is_read_with_its_keys(put, minio, bucket, dest):
    put({"a b.txt": b"1", "c.txt": b"2"})

    one = stage(f"{minio.endpoint}/{bucket}/data/a%20b.txt", dest / "one")
    both = stage(f"{minio.endpoint}/{bucket}/data/", dest / "both")

    assert ((dest / "one/a b.txt").read_bytes(), one.files, both.files) == (b"1", 1, 2)


def test_a_page_of_the_stores_console_is_refused_with_the_form_to_write():
    with pytest.raises(BadInput, match="Write s3://data/"):
        parse("http://127.0.0.1:9001/browser/data/YS8=", Credentials({"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}, {}))


def test_mirrors_share_settings_by_merge_keys():
    mirrors = Mirrors.from_text(
        "x-site: &site {endpoint: first, profile: site}\n"
        "mirrors:\n"
        "- &rule {prefix: 's3://a/', to: {url: 's3://m/a', <<: [*site, {endpoint: second, anonymous: true}]}}\n"
        "- {<<: *rule, prefix: 's3://b/'}\n"
        "- {prefix: 's3://c/', to: {profile: own, <<: *site, url: 's3://m/c'}}\n"
    )

    shared = Target("s3://m/a", None, "first", "site", anonymous=True)
    assert list(mirrors.rules) == [
        ("s3://a/", (shared,)),
        ("s3://b/", (shared,)),
        ("s3://c/", (Target("s3://m/c", None, "first", "own"),)),
    ]


@pytest.mark.parametrize(("text", "words"), [("&a {<<: *a}", "itself"), ("<<: {ofline: true}", "`offline`")])
def test_a_merge_key_hides_no_typo(text, words):
    with pytest.raises(BadInput, match=words):
        Mirrors.from_text(text)
